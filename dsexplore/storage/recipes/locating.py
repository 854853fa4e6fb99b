import re as _re
from collections.abc import Mapping as _Mapping
from typing import Any as _Any

import fsspec as _fsspec


def _locate(url: str, options: _Mapping[str, _Any]) -> tuple[_Any, str]:
    """`fsspec.url_to_fs`, with a web server asked as curl asks it: at the URL as typed, for the bytes as stored."""
    web = _re.search(r"(?:^|::)(?P<url>(?P<scheme>https?)://.*)", url)
    if web is None:
        return _fsspec.url_to_fs(url, **options)
    others = dict(options)
    own = others.pop(web["scheme"], {})
    if web["url"] == url:
        return _fsspec.filesystem(web["scheme"], **_web_options(url, {**own, **others})), url
    return _fsspec.url_to_fs(url, **others, **{web["scheme"]: _web_options(web["url"], own)})


def _web_options(url: str, options: _Mapping[str, _Any]) -> dict[str, _Any]:
    """Quoting a URL anew would break its signature, and a range of a compressed answer cannot be unpacked."""
    return {
        "encoded": "?" in url and url.isascii() and " " not in url,
        **options,
        "headers": {"Accept-Encoding": "identity", **options.get("headers", {})},
        "client_kwargs": {"requote_redirect_url": False, **(options.get("client_kwargs") or {})},
    }
