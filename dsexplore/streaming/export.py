"""What an exported shard loader holds, and what has to be passed back to it."""

from collections.abc import Mapping
from typing import NamedTuple

from dsexplore.base.secrets import PUBLIC_OPTIONS, has_secret
from dsexplore.report.exports.assembling import assemble
from dsexplore.report.exports.rendering import render
from dsexplore.storage import s3
from dsexplore.streaming.urls import StorageOptions

S3_VARIABLES = {"key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY", "token": "AWS_SESSION_TOKEN"}


class ExportedOptions(NamedTuple):
    """The storage options that code may hold, and the names of all others, each with any variable that stands in."""

    kept: dict[str, object]
    required: dict[str, str]


def render_loader(settings: Mapping[str, object]) -> str:
    """The loader, with the recipes that it imports, as one module."""
    return assemble({"shard_loader": render("shard_loader", settings)})


def divide_options(options: StorageOptions, is_s3: bool) -> ExportedOptions:
    """Only what is known to be no secret is kept."""
    options = dict(options)
    if endpoint := s3.endpoint_of(options):
        options["endpoint_url"] = endpoint
    client = {
        name: value for name, value in (options.pop("client_kwargs", None) or {}).items() if name != "endpoint_url"
    }
    if client:
        options["client_kwargs"] = client
    kept = {name: value for name, value in options.items() if _is_public(name, value)}
    variables = S3_VARIABLES if is_s3 else {}
    required = {name: variables.get(name, "") for name in options if name not in kept}
    return ExportedOptions(kept, required)


def _is_public(name: str, value: object) -> bool:
    if name == "client_kwargs" and isinstance(value, dict):
        return all(_is_public(*item) for item in value.items())
    if isinstance(value, str):
        return name in PUBLIC_OPTIONS and not has_secret(value)
    return value is None or isinstance(value, bool)
