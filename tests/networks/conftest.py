import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest


@dataclass
class Enumerated:
    """A small network as its full joint table: the oracle, which shares no code with the library."""

    levels: dict
    parents: dict
    #: Over (parents..., level).
    tables: dict

    @classmethod
    def random(cls, seed, n_nodes, *, zeros=False):
        rng = np.random.default_rng(seed)
        names = [f"n{at}" for at in rng.permutation(n_nodes)]
        levels = {name: list(map(str, rng.permutation(["a", "b", "c"][: rng.integers(2, 4)]))) for name in names}
        parents = {
            name: [str(other) for other in rng.permutation(names[:at]) if rng.random() < 0.55][:3]
            for at, name in enumerate(names)
        }
        tables = {}
        for name in names:
            shape = [len(levels[node]) for node in [*parents[name], name]]
            weights = rng.integers(0 if zeros else 1, 4, size=shape) + 0.0
            weights[..., 0] += weights.sum(axis=-1) == 0
            tables[name] = np.round(weights / weights.sum(axis=-1, keepdims=True), 4)
            tables[name] /= tables[name].sum(axis=-1, keepdims=True)
        return cls(levels, parents, tables)

    @classmethod
    def counted(cls, rows, edges, smoothing=1):
        """Tables from a frame of Categoricals, each from the rows that have its nodes."""
        levels = {name: list(rows[name].cat.categories) for name in rows}
        parents = {name: [parent for parent, child in edges if child == name] for name in rows}
        tables = {}
        for name in rows:
            family = [*parents[name], name]
            counts = np.full([len(levels[node]) for node in family], float(smoothing))
            complete = rows[family].dropna()
            np.add.at(counts, tuple(complete[node].cat.codes for node in family), 1)
            counts[counts.sum(axis=-1) == 0] = 1
            tables[name] = counts / counts.sum(axis=-1, keepdims=True)
        return cls(levels, parents, tables)

    @property
    def edges(self):
        return [(parent, child) for child, parents in self.parents.items() for parent in parents]

    def joint(self):
        """Every complete row, and its probability."""
        codes = pd.DataFrame(
            itertools.product(*(range(len(at)) for at in self.levels.values())), columns=[*self.levels]
        )
        factors = [table[tuple(codes[[*self.parents[name], name]].T.values)] for name, table in self.tables.items()]
        rows = pd.DataFrame({name: pd.Categorical.from_codes(codes[name], at) for name, at in self.levels.items()})
        return rows, np.prod(factors, axis=0)

    def with_label(self, queries, target):
        """P(observed cells, label) as (query, sorted label)."""
        rows, mass = self.joint()
        agree = np.ones((len(queries), len(rows)), dtype=bool)
        for name in rows.columns.drop(target):
            cells = queries[name].to_numpy(object)[:, None]
            agree &= pd.isna(cells) | (cells == rows[name].to_numpy(object))
        return np.stack([agree @ (mass * (rows[target] == label).values) for label in sorted(self.levels[target])], 1)

    def given_label(self, queries, target):
        return self.with_label(queries, target) / self.with_label(queries.iloc[:1].map(lambda _: None), target)

    def sample(self, n, seed, *, missing=0.0, keep=()):
        rng = np.random.default_rng(seed)
        rows, mass = self.joint()
        rows = rows.iloc[rng.choice(len(rows), n, p=mass)].reset_index(drop=True)
        return rows.mask((rng.random(rows.shape) < missing) & ~rows.columns.isin(keep))

    def write(self, path):
        lines = ["network test {}"]
        for name, levels in self.levels.items():
            lines.append(f"variable {name} {{ type discrete [ {len(levels)} ] {{ {', '.join(levels)} }}; }}")
        for name, parents in self.parents.items():
            lines.append(f"probability ( {name} {'| ' * bool(parents)}{', '.join(parents)} ) {{")
            table = np.asarray(self.tables[name])
            for at in np.ndindex(table.shape[:-1]):
                given = ", ".join(self.levels[parent][level] for parent, level in zip(parents, at, strict=True))
                lines.append(f"{f'({given})' if parents else 'table'} {', '.join(f'{p:.4f}' for p in table[at])};")
            lines.append("}")
        path.write_text("\n".join(lines))
        return path


@pytest.fixture(scope="session")
def oracle():
    return Enumerated
