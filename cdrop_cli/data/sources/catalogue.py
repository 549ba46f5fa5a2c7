"""The built-in data sets."""

from cdrop_cli.data.sources.cifar import cifar10, cifar100
from cdrop_cli.data.sources.digits import digits
from cdrop_cli.data.sources.double_mnist import double_mnist
from cdrop_cli.data.sources.folder import caltech101, caltech256, folder
from cdrop_cli.data.sources.idx import emnist, fashion_mnist, mnist
from cdrop_cli.data.sources.npz import npz
from cdrop_cli.data.sources.svhn import svhn
from cdrop_cli.data.sources.table import table
from cdrop_cli.data.sources.text import shakespeare, text
from cdrop_cli.registry.hooks import Factory

_FACTORIES: list[Factory] = [digits, mnist, fashion_mnist, emnist, double_mnist, svhn]
_FACTORIES += [cifar10, cifar100, caltech101, caltech256, folder, npz, table, text, shakespeare]
DATASETS = {factory.__name__: factory for factory in _FACTORIES}
