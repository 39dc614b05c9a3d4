"""Why a download from the Hugging Face Hub failed, in words."""

_BROKEN = {"RemoteProtocolError", "ReadError", "ReadTimeout", "ChunkedEncodingError", "ConnectionResetError"}
_LOG_IN = "log in with `hf auth login`"


def why_not_downloaded(error: BaseException, otherwise: str) -> str:
    """The cause as a clause, and the fix on a second line. `otherwise` is another, as in "give a model folder".

    The Hub's client words most refusals as a lost connection, and keeps the server's answer among their causes.
    """
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    statuses = (getattr(getattr(cause, "response", None), "status_code", None) for cause in causes)
    status = next((status for status in statuses if isinstance(status, int)), 0)
    said = (str(error).strip() or type(error).__name__).splitlines()[0].removesuffix(".")
    if "GatedRepoError" in kinds:
        reason, fix = "its repository is gated", f"Accept its terms on its page on the Hub and {_LOG_IN}"
    elif "OfflineModeIsEnabled" in kinds:
        reason, fix = "it is not cached, and downloads are switched off", "Unset HF_HUB_OFFLINE"
    elif "EgressLimitError" in kinds:
        reason, fix = "your account has used up its allowance of downloads", "Raise it on the Hub"
    elif status == 404 or "RepositoryNotFoundError" in kinds:
        reason, fix = "it, or one of its files, is not on the Hub or is private", f"Check the name, {_LOG_IN}"
    elif status in (401, 403):
        reason = f"the Hub, or a proxy, refused access (HTTP {status})"
        fix = "Check your token with `hf auth whoami`, and what the proxy allows"
    elif status == 429:
        reason, fix = "the Hub has had too many requests from you (HTTP 429)", f"Wait a few minutes, {_LOG_IN}"
    elif status >= 500:
        reason, fix = f"the Hub is out of service (HTTP {status})", "Try again later"
    elif kinds & _BROKEN:
        reason, fix = f"the download was interrupted ({said})", "Check the connection and give the same command again"
    else:
        reason, fix = said, "Check the connection"
    return f"{reason}.\n{fix}, or {otherwise}."
