"""What the conformance suite needs to know of a backend and the system behind it."""

import pytest


class Subject:
    """A system that holds machines. Tests run one after another, each with cluster names of its own.

    A method that is not overridden, or a flag that is False, skips the cases that need it.
    """

    has_power = True  # machine_power turns its machines off and on.
    has_restart = True  # machine_power restarts them.
    has_drift = True  # `declaration(drifted=True)` differs in a way that shows as drift.

    def declaration(self, cluster, count, *, drifted=False):
        """A declaration with `bootstrap: none` and one pool, named work, of `count` machines."""
        raise NotImplementedError

    def credentials(self):
        """The modules' option `credentials`."""
        return {}

    def machine_names(self, cluster, count):
        return [f"{cluster}-work-{number}" for number in range(count)]

    def inventory(self):
        """A set of texts, one for each thing on the system, read behind the product's back.

        A text stays the same while its thing is left alone, and a thing that exists twice gives two. Creating a
        machine adds at least one, every machine of a pool adds as many, and deleting the cluster takes all away.
        """
        raise NotImplementedError

    def current_boot(self, name):
        """Read behind the product's back: a text that differs after each start, "" if it is off, None if unknown."""

    def add_stranger(self, name):
        """Put something that is not the cluster's where its machine `name` would be. Called after `declaration`."""
        pytest.skip("this subject cannot add a stranger's machine")

    def outage(self):
        """A context manager within which the system does not answer."""
        pytest.skip("this subject cannot stage an outage")

    def lose_next_reply(self):
        """The next request that creates a machine acts, but its reply is lost."""
        pytest.skip("this subject cannot lose a reply")

    def wrong_credentials(self, cluster):
        """(declaration, credentials) for one machine, which the system rejects."""
        pytest.skip("this subject has no credentials to get wrong")
