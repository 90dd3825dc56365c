"""The service's tokens, allowed hosts and limits, which come from environment variables."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from typing import Self

from pydantic import NonNegativeInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from cgsweep.core.errors import InputError

MAX_BODY_BYTES = 256 * 1024
MAX_BODY_DEPTH = 20
MAX_STREAMS = 200
MAX_WAITING_FOR_THREAD = 8
_TOKEN = re.compile(r"[!-~]+")
_MAKE_A_TOKEN = "python -c 'import secrets; print(secrets.token_urlsafe())'"


class Limits(BaseSettings):
    """The service's limits. Each is set by CGSWEEP_ and its name in capitals."""

    model_config = SettingsConfigDict(
        env_prefix="CGSWEEP_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    max_trials: NonNegativeInt = 1000
    """Search trials of one sweep."""
    max_sweeps: NonNegativeInt = 1000
    """Sweeps of one comparison."""
    max_queue: NonNegativeInt = 2000
    """Sweeps that are queued or running. A comparison counts once."""
    max_relaunches: NonNegativeInt = 3
    """Times in a row that a dead driver is replaced while no trial finishes."""
    max_models: NonNegativeInt = 2
    """Models that stay in memory for predictions."""


@dataclass(frozen=True)
class Config:
    """Who may use the service, and within which limits."""

    host: str = "127.0.0.1"
    """The address that the service listens on."""
    tokens: tuple[str, ...] = field(default=(), repr=False)
    read_tokens: tuple[str, ...] = field(default=(), repr=False)
    allowed_hosts: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if not (self.needs_token or is_loopback(self.host)):
            raise InputError(
                f"Other machines could reach {self.host or 'every address'}, and no token is set. "
                f"Set CGSWEEP_TOKEN, for example to the output of `{_MAKE_A_TOKEN}`, or leave "
                "out --host."
            )
        if not all(map(_TOKEN.fullmatch, self.tokens + self.read_tokens)):
            raise InputError(f"A token must be ASCII with no spaces. Make one: {_MAKE_A_TOKEN}")
        if set(self.tokens) & set(self.read_tokens):
            raise InputError("CGSWEEP_READ_TOKEN repeats a token of CGSWEEP_TOKEN. Make another.")

    @classmethod
    def take_from_environment(cls, host: str) -> Self:
        """Read the environment, and remove the tokens from it so that no driver inherits them."""
        try:
            limits = Limits()
        except ValidationError as error:
            problem = error.errors()[0]
            variable, text = f"CGSWEEP_{problem['loc'][0]}".upper(), problem["input"][:40]
            raise InputError(f"{variable} must be a whole number, not {text!r}.") from None
        return cls(
            host=host,
            tokens=_split_commas(os.environ.pop("CGSWEEP_TOKEN", "")),
            read_tokens=_split_commas(os.environ.pop("CGSWEEP_READ_TOKEN", "")),
            allowed_hosts=_split_commas(os.environ.get("CGSWEEP_ALLOWED_HOSTS", "").lower()),
            limits=limits,
        )

    @property
    def needs_token(self) -> bool:
        return bool(self.tokens or self.read_tokens)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _split_commas(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))
