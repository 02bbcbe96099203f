"""Holding back refusals in a flood of them.

A refused request still takes the event loop's time, and with it the GIL, which the worker needs
after each operation. A client that sends again at once would slow every stream.
"""

import asyncio
import time

# What a refusal is charged. Reading the request takes about a twentieth of that.
SECONDS_EACH = 0.02
SECONDS_A_BYTE = 1e-7
BURST_SECONDS = 1.0  # of charges that cause no pause
LONGEST_PAUSE_SECONDS = 2.0


class RefusalPacing:
    def __init__(self) -> None:
        self._paid_until = 0.0

    async def wait(self, body_bytes: int) -> None:
        """A refusal waits only for those before it, so a lone one leaves at once."""
        now = time.monotonic()
        pause = min(self._paid_until - now, LONGEST_PAUSE_SECONDS)
        charge = SECONDS_EACH + SECONDS_A_BYTE * body_bytes
        self._paid_until = now + min(max(pause, -BURST_SECONDS) + charge, LONGEST_PAUSE_SECONDS)
        await asyncio.sleep(pause)
