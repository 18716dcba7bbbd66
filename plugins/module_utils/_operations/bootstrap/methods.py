"""The method of each value of `bootstrap`."""

from __future__ import annotations

from ..._model.spec import Bootstrap, PoolSpec
from .kubeadm import Kubeadm
from .method import Method
from .scripts import SetupScripts
from .user_data import UserData

_METHODS = {
    Bootstrap.SSH: Kubeadm(),
    Bootstrap.SCRIPTS: SetupScripts(),
    Bootstrap.CLOUD_INIT: UserData(),
    Bootstrap.NONE: Method(),
}


def method_of(pool: PoolSpec) -> Method:
    return _METHODS[pool.bootstrap]
