"""Where an S3-compatible service is: by the storage options, the AWS settings or, failing those, s3cmd's."""

import configparser
import os
from typing import Any

from dsexplore.base.errors import SourceError, one_line
from dsexplore.base.optional import require
from dsexplore.storage.files import StorageOptions


def _aws_endpoint(profile: str | None) -> str | None:
    session = require("botocore.session", "s3").Session(profile=profile)
    config = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(config.get("services"), {})
    found = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return found or services.get("s3", {}).get("endpoint_url") or config.get("endpoint_url")


def s3cmd_options(path: str | None = None) -> dict[str, str]:
    """The endpoint and the keys that `s3cmd --configure` stored, if they are not Amazon's."""
    path = os.path.expanduser(path or os.environ.get("S3CMD_CONFIG", "~/.s3cfg"))
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:  # whose text would quote a line, perhaps a key
        raise SourceError(f"{path} cannot be read ({type(error).__name__}). Run `s3cmd --configure` again.") from None
    config = dict(parser.items("default")) if parser.has_section("default") else {}
    host = config.get("host_base", "")
    if not host or host.endswith("amazonaws.com"):
        return {}
    scheme = "http" if config.get("use_https", "true").lower() in ("false", "no", "off", "0") else "https"
    keys = {"key": config.get("access_key"), "secret": config.get("secret_key"), "token": config.get("access_token")}
    endpoint = host if "://" in host else f"{scheme}://{host}"
    return {"endpoint_url": endpoint, **{name: value for name, value in keys.items() if value}}


def endpoint_of(options: StorageOptions) -> str | None:
    """The endpoint that storage options name, in either of their spellings."""
    return options.get("endpoint_url") or (options.get("client_kwargs") or {}).get("endpoint_url")


def with_endpoint(options: StorageOptions) -> dict[str, Any]:
    """Storage options that name their endpoint, unless that is Amazon's own."""
    require("s3fs", "s3")
    if endpoint_of(options):
        return dict(options)
    try:
        endpoint = _aws_endpoint(options.get("profile"))
    except Exception as error:
        raise SourceError(
            f"The AWS settings cannot be used ({one_line(error)}). Check AWS_PROFILE and ~/.aws."
        ) from None
    if endpoint:
        return {"endpoint_url": endpoint, **options}
    if options.keys() & {"profile", "anon"} or os.environ.get("AWS_PROFILE"):  # which say that Amazon is meant
        return dict(options)
    stored = s3cmd_options()
    if stored and "key" in options:  # the user's own keys must not be mixed with s3cmd's
        return {"endpoint_url": stored["endpoint_url"], **options}
    return {**stored, **options}
