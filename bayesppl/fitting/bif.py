"""A Bayesian network from a BIF file."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..data.atomic import PathLike
from ..data.labels import prior_vector
from ..densities.contract import Options
from ..densities.known_network import KnownNetwork, Node, known_network
from ..errors import InputError, import_extra
from .record import Record
from .result import Fit


def read_bif(path: PathLike, target: str, *, class_prior: Any = None) -> Fit:
    """Read a network with known tables from a BIF file. It needs the optional extra "bif".

    Parameters
    ----------
    path : path
    target : str
        The node whose levels are the labels. Every other node is a feature; leave it missing where it is unobserved.
    class_prior : mapping, optional
        Replaces the target's marginal distribution in the network.
    """
    network = known_network(_read_nodes(Path(path).expanduser()), target)
    network.label_shares()  # A network too dense to sum out is refused now, not at first use.
    labels = network.layout.labels
    fixed_prior = None if class_prior is None else prior_vector(class_prior, labels)
    no_rows = np.zeros(len(labels), dtype=np.int64)
    return Fit(Record(KnownNetwork(), network, Options(draws=1, chains=1), no_rows, fixed_prior))


def _read_nodes(path: Path) -> dict[str, Node]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    # pyAgrum's bindings raise deprecation warnings, and crash the interpreter where warnings are errors.
    with warnings.catch_warnings(action="ignore"):
        gum = import_extra("pyagrum", "bif", "Reading a BIF file")
        network = gum.BayesNet()
        try:
            network.loadBIF(str(path))
        except Exception as error:  # Running out of memory arrives as a bare Exception.
            first_problem = "\n".join(str(error).splitlines()[:3])
            raise InputError(
                f"{path} could not be read as a network in BIF. The parser says:\n{first_problem}"
            ) from None
        nodes = {}
        for node in sorted(network.nodes()):
            variable, table = network.variable(node), network.cpt(node)
            # The parser keeps single precision. Its shortest decimal is what the file said, to about seven digits.
            written = table.toarray().astype(np.float32).astype(str).astype(float)
            nodes[variable.name()] = Node(tuple(variable.labels()), tuple(table.names[:0:-1]), written)
    return nodes
