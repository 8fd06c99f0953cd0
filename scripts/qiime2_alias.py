"""Installed as ``qiime2`` beside rachis, whose wheel lacks the alias that its conda package has."""

import sys
from importlib import import_module, util
from importlib.abc import Loader, MetaPathFinder


def _translate_module_name(name):
    return name.replace("qiime2", "rachis", 1)


class _AliasFinder(MetaPathFinder, Loader):
    def find_spec(self, name, path=None, target=None):
        exists = name.startswith("qiime2.") and util.find_spec(_translate_module_name(name))
        return util.spec_from_loader(name, self) if exists else None

    def exec_module(self, module):
        sys.modules[module.__name__] = import_module(_translate_module_name(module.__name__))


sys.meta_path.insert(0, _AliasFinder())
sys.modules[__name__] = import_module("rachis")
