"""The failures of the ssh program that come from the user's set-up, and say nothing of a node's health."""

_WAYS_OUT = {
    "Host key verification failed": "the host key is unknown or has changed. On {where}, run `ssh {host}` "
    "once, compare the fingerprint and accept it",
    "Permission denied": "the login is refused. On {where}, `ssh {host}` must work without a password "
    "or passphrase: see User and IdentityFile in ~/.ssh/config, and `ssh-add`",
    "Could not resolve hostname": "the name is not known on {where}. Correct it in the inventory",
}


def way_out(message: str, host: str, where: str) -> str | None:
    """What to do about ssh's message, if it is one of those."""
    text = next((text for symptom, text in _WAYS_OUT.items() if symptom in message), None)
    return text and text.format(host=host, where=where)
