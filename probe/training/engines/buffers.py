"""The arrays that the kernels work in, allocated once per run."""

import math

import numpy as np

from probe.constants import BATCH, RECENT_EPISODES
from probe.kernels.adam import Adam
from probe.kernels.experience import STATE, Experience, Slots
from probe.kernels.head import HeadWeights
from probe.kernels.network import Canvas, Gradient, Network, restart
from probe.kernels.products import WORD, SparseRow
from probe.kernels.scene import CELL, CORNERS, PARITIES, SPOT, EncoderWeights, Scene
from probe.kernels.windows import CELLS_PER_PARITY, WINDOW_SPOTS, Windows
from probe.networks.agent import MazeTrunk, QNetwork
from probe.networks.fta import BIN_EDGES, FTA
from probe.tasks.maze import Maze
from probe.training.engines.geometry import Geometry, geometry
from probe.training.engines.layout import (
    aligned,
    encoder_shapes,
    encoder_views,
    fill,
    flat_views,
    head_shapes,
    head_views,
    layers,
)
from probe.training.run import DqnRun

MAX_SHIFTED = 16 * BATCH  # images in one update


def named_arrays(network: QNetwork) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def new_adam(weights: np.ndarray, step_size: float) -> Adam:
    return Adam(aligned(len(weights)), aligned(len(weights)), float(step_size))


def new_slots(n_states: int, capacity: int) -> Slots:
    return Slots(np.zeros(capacity + 1, np.int64), np.zeros(n_states, np.int64), np.zeros(1, np.int64))


def new_experience(run: DqnRun, first_state: int) -> Experience:
    clock = np.zeros(4, np.int64)
    clock[STATE] = first_state
    return Experience(
        next_state=run.maze.next_state.ravel(),
        goal=run.goal,
        episode_cap=run.maze.episode_cap,
        annealed=run.annealed,
        clock=clock,
        moves=np.zeros(run.capacity, np.int16),
        episodes=np.zeros(run.capacity, np.int32),
        episode_ends=np.zeros(run.capacity, np.int32),
        successes=np.zeros(RECENT_EPISODES, bool),
        batch=np.zeros(BATCH, np.int64),
    )


def _new_scene(tables: Geometry, units: int) -> Scene:
    cells, spots = tables.real.shape[1], tables.n_spots + 1
    patches = aligned(*tables.background_patches.shape)
    patches[...] = tables.background_patches
    places = max(spots, WINDOW_SPOTS)
    return Scene(
        real=tables.real,
        spots=tables.spots,
        patches=patches,
        pre1=aligned(PARITIES, cells, CELL),
        act1=aligned(PARITIES, cells, CELL),
        spread=aligned(PARITIES, cells, CORNERS * SPOT),
        pre2=aligned(spots, SPOT),
        z=aligned(units),
        d_pre2=aligned(spots, SPOT),
        d_pre1_of_windows=aligned(PARITIES, cells, CELL),
        d_spread=aligned(cells, CORNERS * SPOT),
        d_act1=aligned(cells, CELL),
        d_pre1=aligned(cells, CELL),
        entries=SparseRow(
            groups=np.zeros(places, np.uint64),
            values=aligned(places * SPOT),
            gradients=aligned(places, SPOT),
            active=np.zeros(math.ceil(places * SPOT / WORD), np.int64),
            users=aligned(CELL).view(np.uint32),
        ),
    )


def _new_windows(tables: Geometry, slots: int) -> Windows:
    rows = CELLS_PER_PARITY * slots
    return Windows(
        cells=tables.window_cells,
        taps=tables.window_taps,
        corners=tables.window_corners,
        spots=tables.window_spots,
        change1=aligned(PARITIES, rows, CELL),
        spread=aligned(PARITIES, rows, CORNERS * SPOT),
        pre2=aligned(slots, WINDOW_SPOTS, SPOT),
        d_pre2=aligned(WINDOW_SPOTS, SPOT),
        d_spread=aligned(PARITIES, rows, CORNERS * SPOT),
        d_change1=aligned(rows, CELL),
    )


def network_views(network: Network, width: int) -> dict[str, np.ndarray]:
    return encoder_views(network.encoder) | head_views(network.head, width)


def new_network(maze: Maze, source: QNetwork) -> Network:
    """A compiled network with the weights of `source`, ready for `forward`."""
    encoder, tables, slots = source.encoder, geometry(maze), maze.n_states + MAX_SHIFTED
    assert isinstance(encoder, MazeTrunk)
    units, inputs = encoder.linear.weight.shape
    flat, views = flat_views(
        encoder_shapes(units, inputs) + head_shapes(encoder.width, len(source.head) == 1)
    )
    fta = encoder.activation if isinstance(encoder.activation, FTA) else None
    network = Network(
        weights=flat,
        encoder=EncoderWeights(*views[:6]),
        head=HeadWeights(*views[6:]),
        bin_edges=BIN_EDGES if fta else BIN_EDGES[:0],
        eta=float(fta.eta) if fta else 0.0,
        background=_new_scene(tables, units),
        windows=_new_windows(tables, slots),
        canvas=Canvas(
            tables.images, aligned(maze.shape[0] + 2, 3 * (maze.shape[1] + 2)), _new_scene(tables, units)
        ),
        slots=new_slots(maze.n_states, slots),
        z=aligned(slots, units),
        layers=layers(slots, encoder.width),
    )
    fill(network_views(network, encoder.width), named_arrays(source))
    restart(network)
    return network


def new_gradient(network: Network) -> Gradient:
    flat, views = flat_views([array.shape for array in (*network.encoder, *network.head)])
    return Gradient(
        flat=flat,
        encoder=EncoderWeights(*views[:6]),
        head=HeadWeights(*views[6:]),
        layers=layers(*network.layers.features.shape),
        outside=aligned(*network.layers.features.shape),
        z=aligned(*network.z.shape),
        z_total=aligned(network.z.shape[1]),
        conv2_transposed=aligned(PARITIES, CORNERS * SPOT, CELL),
    )
