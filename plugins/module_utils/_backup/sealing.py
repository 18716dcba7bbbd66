"""Encrypting an archive in the age format.

The library streams only to public keys. So with a passphrase the file begins with a key of its own, which age has
encrypted to that passphrase and armoured.
"""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from typing import IO, Any

from .._base.errors import InvalidInput, Refused, require_library
from .._model.backup import Backup
from .._model.credentials import Credentials

_AGE, _ARMOUR, _ARMOUR_END = (
    b"age-encryption.org/",
    b"-----BEGIN AGE ENCRYPTED FILE-----",
    b"-----END AGE ENCRYPTED FILE-----\n",
)
_MOST_ARMOUR_BYTES = 4096


def check_sealing(backup: Backup, credentials: Credentials) -> None:
    if not (backup.plain or _recipients(backup.recipients) or credentials.backup_passphrase):
        hint = "Give them, or credentials.backup_passphrase, or set backup.plain."
        raise InvalidInput("backup.recipients", "are needed, as an archive has the cluster's CA keys.", hint=hint)


def seal(plain: IO[bytes], target: IO[bytes], backup: Backup, credentials: Credentials) -> None:
    check_sealing(backup, credentials)
    if backup.plain:
        shutil.copyfileobj(plain, target)
        return
    age, recipients = _library(), _recipients(backup.recipients)
    if not recipients:
        own = age.x25519.Identity.generate()
        target.write(age.passphrase.encrypt(f"{own}\n".encode(), credentials.backup_passphrase, armored=True))
        recipients = [own.to_public()]
    age.encrypt_io(plain, target, recipients)


def unseal(sealed: IO[bytes], target: IO[bytes], credentials: Credentials, name: str) -> None:
    start = sealed.read(_MOST_ARMOUR_BYTES)
    sealed.seek(0)
    if not start.startswith((_AGE, _ARMOUR)):
        shutil.copyfileobj(sealed, target)
        return
    age, field = (
        _library(),
        "credentials.backup_passphrase" if start.startswith(_ARMOUR) else "credentials.backup_identity",
    )
    if not (secret := getattr(credentials, field.partition(".")[2])):
        raise InvalidInput(field, f"is needed to open {name}.")
    if start.startswith(_ARMOUR):
        try:
            armour = sealed.read(start.index(_ARMOUR_END) + len(_ARMOUR_END))
            secret = age.passphrase.decrypt(armour, secret).decode()
        except (age.DecryptError, ValueError):
            raise InvalidInput(field, f"does not open {name}, or its beginning is damaged.") from None
    try:
        age.decrypt_io(sealed, target, _identities(secret))
    except (age.DecryptError, OSError) as error:
        if "No matching keys" in str(error) and start.startswith(_AGE):
            raise InvalidInput(field, f"does not open {name}, which is encrypted to other recipients.") from None
        if getattr(error, "errno", None) or "No space" in str(error):
            raise OSError(str(error)) from None
        raise Refused(f"{name} is damaged or cut off: {str(error).rstrip('.')}.", hint="Take another.") from None


def _library() -> Any:
    require_library("pyrage", "pyrage")
    import pyrage

    return pyrage


def _recipients(keys: Sequence[str]) -> list[Any]:
    age = _library()
    try:
        return [age.x25519.Recipient.from_str(key) for key in keys]
    except age.RecipientError:
        raise InvalidInput("backup.recipients", "has a key with a wrong checksum.", hint="Copy it again.") from None


def _identities(text: str) -> list[Any]:
    """As age-keygen writes them, with comments."""
    age, lines = _library(), map(str.strip, text.removeprefix("\ufeff").splitlines())
    try:
        return [age.x25519.Identity.from_str(line.upper()) for line in lines if line[:1] not in ("", "#")]
    except age.IdentityError:
        hint = "Give the text of the file that age-keygen wrote."
        raise InvalidInput("credentials.backup_identity", "has a line that is no key of age.", hint=hint) from None
