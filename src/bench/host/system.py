"""What bench can do only on Linux."""

import platform


def is_linux() -> bool:
    return platform.system() == "Linux"


def needs_linux(what: str) -> str:
    return f"{what} needs Linux, and this is {platform.system()}."


def what_is_lost() -> list[str]:
    if is_linux():
        return []
    return [
        f"bench is made for Linux. On {platform.system()}, each trial imports anew, its reads and "
        "the page cache are not measured, and a process that it detaches is not ended."
    ]
