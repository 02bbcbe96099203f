"""A store in an S3 bucket. The server must honour `If-None-Match: *`."""

import base64
import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from mmap import mmap

from m2a.network import skips_proxy
from service.errors import StoreError
from service.storage.base import Content, Item, Store

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError as error:
    raise StoreError("state in S3 needs the `s3` extra: pip install '.[s3]'") from error

CONFLICT_ATTEMPTS = 4
CONFLICT_SECONDS = 0.05


class S3Store(Store):
    def __init__(self, url: str, endpoint: str | None) -> None:
        self.bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix.strip('/')}/".lstrip("/")
        # A frame may be waiting on the store, so give up soon; the next save tries again.
        config = Config(
            connect_timeout=2,
            read_timeout=5,
            retries={"total_max_attempts": 2},
            # Several S3-compatible stores reject the checksums that boto3 adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self.client = boto3.client("s3", endpoint_url=endpoint, config=config)
        if skips_proxy(endpoint := self.client.meta.endpoint_url):  # AWS's variables may name it
            direct = config.merge(Config(proxies={}))
            self.client = boto3.client("s3", endpoint_url=endpoint, config=direct)

    def create(self, key: str, data: Content) -> bool:
        # Every store knows Content-MD5, and a bucket with Object Lock asks for a checksum.
        md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        place = {"Bucket": self.bucket, "Key": self.prefix + key}
        with self._as_store_error():
            for attempt in count(1):
                if isinstance(data, mmap):
                    data.seek(0)  # boto3 reads it as a file
                try:
                    self.client.put_object(**place, Body=data, ContentMD5=md5, IfNoneMatch="*")
                    break
                except ClientError as error:
                    if _code(error) == "PreconditionFailed":
                        return self.read(key) == data[:]  # a retry finds its own first attempt
                    # AWS asks for a retry when another request on the key is under way.
                    if _code(error) != "ConditionalRequestConflict" or attempt == CONFLICT_ATTEMPTS:
                        raise
                    time.sleep(CONFLICT_SECONDS * attempt)
        return True

    def read(self, key: str, first: int | None = None) -> bytes | None:
        part = {"Range": f"bytes=0-{first - 1}"} if first else {}
        with self._as_store_error():
            try:
                reply = self.client.get_object(Bucket=self.bucket, Key=self.prefix + key, **part)
            except ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                if _code(error) == "InvalidRange":  # an empty file has no first bytes
                    return b""
                raise
            return bytes(reply["Body"].read())

    def delete(self, key: str) -> None:
        with self._as_store_error():
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + key)

    def items(self, folder: str) -> list[Item]:
        pages = self.client.get_paginator("list_objects_v2")
        with self._as_store_error():
            return [
                Item(
                    item["Key"].removeprefix(self.prefix),
                    item["Size"],
                    item["LastModified"].timestamp(),
                )
                for page in pages.paginate(Bucket=self.bucket, Prefix=f"{self.prefix}{folder}/")
                for item in page.get("Contents", [])
            ]

    @contextmanager
    def _as_store_error(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise StoreError(f"the state bucket can't be used: {error}") from error


def _code(error: ClientError) -> str:
    return str(error.response["Error"].get("Code", ""))
