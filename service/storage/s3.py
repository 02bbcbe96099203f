"""A store in an S3 bucket. The server must honour `If-None-Match: *`."""

from collections.abc import Iterator
from contextlib import contextmanager

from service.errors import StoreError
from service.storage.base import Item

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError as error:
    raise StoreError("state in S3 needs the `s3` extra: pip install '.[s3]'") from error


class S3Store:
    def __init__(self, url: str, endpoint: str | None) -> None:
        self.bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix.strip('/')}/".lstrip("/")
        # A frame may be waiting on the store, so give up soon; the next save tries again.
        config = Config(connect_timeout=2, read_timeout=5, retries={"total_max_attempts": 2})
        self.client = boto3.client("s3", endpoint_url=endpoint, config=config)

    def create(self, key: str, data: bytes) -> bool:
        with self._as_store_error(unless="PreconditionFailed"):
            self.client.put_object(
                Bucket=self.bucket, Key=self.prefix + key, Body=data, IfNoneMatch="*"
            )
            return True
        return self.read(key) == data  # a retry finds its own first attempt in the way

    def read(self, key: str) -> bytes | None:
        with self._as_store_error(unless="NoSuchKey"):
            return bytes(
                self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)["Body"].read()
            )
        return None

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
    def _as_store_error(self, unless: str | None = None) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            if (
                not isinstance(error, ClientError)
                or error.response["Error"].get("Code", "") != unless
            ):
                raise StoreError(f"the state bucket can't be used: {error}") from error
