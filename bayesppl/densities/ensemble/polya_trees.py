"""Growing and scoring Pólya trees on binned columns.

A tree is three arrays over its nodes, parents first: the `column` that a node splits (−1 at a leaf), a 64-bit `mask`
of the bins that go left, and the left `child`, whose sibling follows it. A bin of −1 is a missing cell.
"""

import numpy as np

from ...numerics import kernel, lane_log

#: One for each bit of a mask.
MOST_BINS = 64
#: Past missing cells, a branch that holds less of the reference measure than this counts as a leaf.
_LEAST_BRANCH = 1e-3
#: So many trees' densities can be multiplied within the range of float64 before a logarithm is taken.
_TREES_PER_LOG = 8
#: Gains this close are equal, so that rounding never chooses between them.
_TIE = 1e-9


@kernel
def in_mask(mask: np.uint64, at: int) -> bool:
    return bool((mask >> np.uint64(at)) & np.uint64(1))


@kernel
def _rank_levels(order: np.ndarray, used: int, table: np.ndarray, label: int, rng: np.random.Generator) -> None:
    """Sort a categorical column's levels by one label's share, jittered so that the trees differ."""
    keys = np.empty(used)
    for slot in range(used):
        level = order[slot]
        size = table[level, -1] + 2.0
        key = (table[level, label] + 2 * table[-1, label] / table[-1, -1]) / size + (rng.random() - 0.5) / np.sqrt(size)
        while slot > 0 and keys[slot - 1] > key:
            keys[slot], order[slot] = keys[slot - 1], order[slot - 1]
            slot -= 1
        keys[slot], order[slot] = key, level


@kernel
def _best_cut(
    table: np.ndarray, order: np.ndarray, used: int, only: int, x_log_x: np.ndarray, left: np.ndarray
) -> tuple[float, int]:
    """The log likelihood that the labels gain by branch shares of their own, and after which bin of `order` to cut."""
    n_labels = table.shape[1] - 1
    whole = x_log_x[table[-1, -1]]
    for k in range(n_labels):
        whole -= x_log_x[table[-1, k]]
    left[:] = 0
    best, cut = -np.inf, 0
    for slot in range(used - 1 if only < 0 else only + 1):
        for k in range(n_labels + 1):
            left[k] += table[order[slot], k]
        if slot >= only:
            gain = whole - x_log_x[left[-1]] - x_log_x[table[-1, -1] - left[-1]]
            for k in range(n_labels):
                gain += x_log_x[left[k]] + x_log_x[table[-1, k] - left[k]]
            if gain > best + _TIE:
                best, cut = gain, slot
    # A column with many cuts has had more chances.
    return best - (0.5 * np.log(used - 1) if only < 0 else 0.0), cut


@kernel
def grow(
    bins: np.ndarray,
    unordered: np.ndarray,
    y: np.ndarray,
    n_labels: int,
    rows: np.ndarray,
    n_tried: int,
    random_cuts: bool,
    fewest: int,
    x_log_x: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Partition `rows` (reordering them), given (column, row) `bins`. Returns the tree and its (node, label) counts."""
    n_columns, most = len(bins), 2 * len(rows) + 1
    column, mask, child = np.empty(most, np.int32), np.zeros(most, np.uint64), np.zeros(most, np.int32)
    span, counts = np.empty((most, 2), np.int64), np.zeros((most, n_labels))
    # Counts by bin and label, with totals in the last row and column.
    table = np.zeros((MOST_BINS + 1, n_labels + 1), np.int64)
    order, left, columns = np.empty(MOST_BINS, np.int64), np.empty(n_labels + 1, np.int64), np.arange(n_columns)
    sides = np.empty((2, n_labels + 1))
    # Unsigned indices spare the test for negative ones, which is much of the innermost loop.
    own_rows, own_labels, rightward = np.empty(len(rows), np.uint32), np.empty(len(rows), np.uint32), rows.copy()
    span[0, 0], span[0, 1] = 0, len(rows)
    node, n_nodes = -1, 1
    while node + 1 < n_nodes:
        node += 1
        start, stop = span[node, 0], span[node, 1]
        column[node] = -1
        for i in range(start, stop):
            own_rows[i - start], own_labels[i - start] = rows[i], y[rows[i]]
            counts[node, y[rows[i]]] += 1
        if stop - start < fewest or counts[node, y[rows[start]]] == stop - start:
            continue
        best, tried = -np.inf, 0
        for slot in range(n_columns):
            other = slot + int(rng.random() * (n_columns - slot))
            columns[slot], columns[other] = columns[other], columns[slot]
            at, seen = columns[slot], np.uint64(0)
            for i in range(np.uint64(stop - start)):
                cell = bins[np.uint64(at), own_rows[i]]
                if cell >= 0:
                    table[np.uint64(cell), own_labels[i]] += 1
                    seen |= np.uint64(1) << np.uint64(cell)
            used = 0
            for cell in range(MOST_BINS):
                order[used] = cell
                used += in_mask(seen, cell)
            for slot_ in range(used):
                for k in range(n_labels):
                    table[order[slot_], -1] += table[order[slot_], k]
                    table[-1, k] += table[order[slot_], k]
                table[-1, -1] += table[order[slot_], -1]
            if used > 1:
                tried += 1
                only, edge = -1, 0
                if unordered[at]:
                    _rank_levels(order, used, table, y[rows[start + int(rng.random() * (stop - start))]], rng)
                    only = int(rng.random() * (used - 1)) if random_cuts else -1
                elif random_cuts:
                    only, edge = 0, order[0] + int(rng.random() * (order[used - 1] - order[0]))
                    while order[only + 1] <= edge:
                        only += 1
                gain, cut = _best_cut(table, order, used, only, x_log_x, left)
                if gain > best + _TIE:
                    best, column[node], mask[node] = gain, at, 0
                    if unordered[at]:
                        for slot_ in range(cut + 1):
                            mask[node] |= np.uint64(1) << np.uint64(order[slot_])
                    else:
                        if not random_cuts:
                            edge = order[cut] + int(rng.random() * (order[cut + 1] - order[cut]))
                        mask[node] = (np.uint64(1) << np.uint64(edge + 1)) - np.uint64(1)
            for k in range(n_labels + 1):
                table[-1, k] = 0
                for slot_ in range(used):
                    table[order[slot_], k] = 0
            if tried == n_tried:
                break
        if column[node] < 0:
            continue
        sides[:] = 0.0
        for i in range(start, stop):
            cell = bins[column[node], rows[i]]
            if cell >= 0:
                side = 1 - in_mask(mask[node], cell)
                sides[side, y[rows[i]]] += 1
                sides[side, -1] += 1
        middle = start
        for i in range(start, stop):
            cell, k = bins[column[node], rows[i]], y[rows[i]]
            if cell >= 0:
                leftward = in_mask(mask[node], cell)
            else:  # A draw from the branch shares of the row's own label.
                share = (sides[0, k] + sides[0, -1] / (sides[0, -1] + sides[1, -1])) / (sides[0, k] + sides[1, k] + 1)
                leftward = rng.random() < share
            # Both sides keep their order, so the bins are read front to back.
            rightward[i - middle] = rows[middle] = rows[i]
            middle += leftward
        for i in range(middle, stop):
            rows[i] = rightward[i - middle]
        child[node] = n_nodes
        span[n_nodes, 0], span[n_nodes, 1], span[n_nodes + 1, 0], span[n_nodes + 1, 1] = start, middle, middle, stop
        n_nodes += 2
    return column[:n_nodes].copy(), mask[:n_nodes].copy(), child[:n_nodes].copy(), counts[:n_nodes].copy()


@kernel
def reference_shares(column: np.ndarray, mask: np.ndarray, child: np.ndarray, bin_mass: np.ndarray) -> np.ndarray:
    """The share of each node that goes left when the columns are independent, with (column, bin) masses."""
    share, parent = np.zeros(len(column), np.float32), np.zeros(len(column), np.int64)
    for node in range(len(column)):
        if column[node] < 0:
            continue
        parent[child[node]] = parent[child[node] + 1] = node
        inside, below = ~np.uint64(0), node
        while below > 0:
            above = parent[below]
            if column[above] == column[node]:
                inside &= mask[above] if below == child[above] else ~mask[above]
            below = above
        left = whole = 0.0
        for cell in range(MOST_BINS):
            mass = bin_mass[column[node], cell] * in_mask(inside, cell)
            left += mass * in_mask(mask[node], cell)
            whole += mass
        share[node] = left / whole
    return share


@kernel
def node_densities(
    child: np.ndarray, share: np.ndarray, counts: np.ndarray, prior: np.ndarray, doubt: float
) -> np.ndarray:
    """P(node | label) over the node's reference mass, from (node, copy, label) counts.

    Each label's branch share has a Beta prior worth `prior[label]` rows, centred on the share of all labels together.
    `doubt` is the prior log odds that the labels all have that one share instead.
    """
    density = np.ones(counts.shape, np.float32)
    for node in range(len(child)):
        left, right = child[node], child[node] + 1
        for copy in range(counts.shape[1] if left else 0):
            n_left = n_right = 0.5
            for k in range(len(prior)):
                n_left += counts[left, copy, k]
                n_right += counts[right, copy, k]
            centre, differ = n_left / (n_left + n_right), 1.0
            if doubt > -np.inf:
                # Schwarz's approximation to the log Bayes factor.
                log_odds = 0.5 * np.log(n_left + n_right) - doubt
                for k in range(len(prior)):
                    own_left, own_right = counts[left, copy, k], counts[right, copy, k]
                    size = own_left + own_right
                    if own_left > 0:
                        log_odds += own_left * np.log(own_left / (size * centre))
                    if own_right > 0:
                        log_odds += own_right * np.log(own_right / (size * (1 - centre)))
                    log_odds -= 0.5 * np.log(1 + size)
                differ = 1 / (1 + np.exp(-log_odds))
            for k in range(len(prior)):
                size = counts[left, copy, k] + counts[right, copy, k] + prior[k]
                leftward = differ * (counts[left, copy, k] + prior[k] * centre) / size + (1 - differ) * centre
                above = density[node, copy, k]
                density[left, copy, k] = min(max(above * leftward / share[node], 1e-30), 1e30)
                density[right, copy, k] = min(max(above * (1 - leftward) / (1 - share[node]), 1e-30), 1e30)
    return density


@kernel
def add_log_densities(
    bins: np.ndarray,
    roots: np.ndarray,
    column: np.ndarray,
    mask: np.ndarray,
    child: np.ndarray,
    share: np.ndarray,
    density: np.ndarray,
    use: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add to `total` the log density of (row, column) `bins` under each tree that `use[tree, row]` names.

    The trees lie end to end from their `roots`. A missing cell takes both branches, which integrates it out.
    """
    width = density.shape[1]
    product, mixed = np.ones((len(bins), width)), np.empty(width)
    reached, moving = np.empty(len(bins), np.uint32), np.empty(len(bins), np.uint32)
    waiting, weights = np.empty(64, np.int64), np.empty(64)
    for tree in range(len(roots)):
        root = roots[tree]
        _descend(bins, column[root:], mask[root:], child[root:], use[tree], reached, moving)
        for row in range(len(bins)):
            if not use[tree, row]:
                continue
            node, weight, n_waiting = root + reached[row], 1.0, 0
            if column[node] < 0:
                for j in range(width):
                    product[row, j] *= density[np.uint64(node), j]
                continue
            mixed[:] = 0.0
            while True:
                if column[node] >= 0 and weight >= _LEAST_BRANCH:
                    cell = bins[row, column[node]]
                    if cell >= 0:
                        node = root + child[node] + 1 - in_mask(mask[node], cell)
                        continue
                    # The lighter branch goes first, so at most log2(1 / _LEAST_BRANCH) + 1 wait.
                    lighter = 1 if share[node] > 0.5 else 0
                    part = 1.0 - share[node] if lighter else 1.0 * share[node]
                    waiting[n_waiting], weights[n_waiting] = root + child[node] + 1 - lighter, weight * (1 - part)
                    node, weight, n_waiting = root + child[node] + lighter, weight * part, n_waiting + 1
                    continue
                for j in range(width):
                    mixed[j] += weight * density[node, j]
                if n_waiting == 0:
                    break
                n_waiting -= 1
                node, weight = waiting[n_waiting], weights[n_waiting]
            for j in range(width):
                product[row, j] *= mixed[j]
        if (tree + 1) % _TREES_PER_LOG == 0 or tree + 1 == len(roots):
            sums, products = total.reshape(-1), product.reshape(-1)
            for at in range(len(sums)):
                sums[at] += lane_log(products[at])
                products[at] = 1.0


@kernel
def _descend(
    bins: np.ndarray,
    column: np.ndarray,
    mask: np.ndarray,
    child: np.ndarray,
    use: np.ndarray,
    reached: np.ndarray,
    moving: np.ndarray,
) -> None:
    """Take each row down to a leaf, or to its first missing cell.

    All rows step together and without branches, since the processor cannot foresee where one row's path ends.
    """
    count = np.uint64(0)
    for row in range(len(bins)):
        reached[row], moving[count] = 0, row
        count += np.uint64(use[row] & (column[0] >= 0))
    while count:
        still = np.uint64(0)
        for at in range(count):
            own = moving[at]
            node = reached[own]
            cell = bins[own, np.uint32(column[node])]
            below = np.uint32(child[node] + 1 - in_mask(mask[node], cell & (MOST_BINS - 1)))
            reached[own], moving[still] = below if cell >= 0 else node, own
            still += np.uint64((cell >= 0) & (column[below] >= 0))
        count = still


@kernel
def recount(
    bins: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    column: np.ndarray,
    mask: np.ndarray,
    child: np.ndarray,
    share: np.ndarray,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Add (row, copy) `weights` to the (node, copy, label) `counts` along each row's path."""
    for row in range(len(bins)):
        node = 0
        while column[node] >= 0:
            cell = bins[row, column[node]]
            node = child[node] + 1 - (in_mask(mask[node], cell) if cell >= 0 else rng.random() < share[node])
            for copy in range(weights.shape[1]):
                counts[node, copy, y[row]] += weights[row, copy]
