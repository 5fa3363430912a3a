"""Download archives from a Zenodo record, checked against the md5 sums that it publishes."""

from pathlib import Path

from wrlib.io.download import TIMEOUT_SECONDS, download, with_retries


def fetch_from_zenodo(files_url: str, api_url: str, archives: list[str], home: Path) -> None:
    import requests

    def published_sums() -> dict[str, str]:
        response = requests.get(api_url, timeout=TIMEOUT_SECONDS)
        response.raise_for_status()
        return {file["key"]: file["checksum"].removeprefix("md5:") for file in response.json()["files"]}

    if not archives:
        return
    advice = f"Try again, or save {' and '.join(archives)} from {files_url.removesuffix('/files')} in {home}"
    try:
        sums = with_retries(api_url, published_sums, advice)
        wanted = {archive: sums[archive] for archive in archives}
    except (KeyError, TypeError) as error:
        raise OSError(f"the list of files at {api_url} lacks {error}. {advice}") from None
    for archive, md5 in wanted.items():
        download(f"{files_url}/{archive}", home / archive, md5)
