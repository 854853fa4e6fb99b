import os as _os
import re as _re


def _split_list(source: str) -> list[str]:
    """The entries of webdataset's a.tar::b.tar. Any other source, as a chain of fsspec, is its own only entry."""
    # No such file system lies on top of another, as the first of a chain does.
    starts_a_list = _re.match(r"pipe:|(file|https?|s?ftp|s3a?|gs|hf)://|(?!\w+(://|::))", source)
    if "::" not in source or not starts_a_list or _os.path.lexists(source):
        return [source]
    return _re.split(r"::(?=pipe:|\w+://)|(?<=\.tar)::|(?<=\.tgz)::|(?<=\.gz)::", source)
