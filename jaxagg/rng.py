"""Counter-based random numbers: a lane's draws depend on its seed and the time, and on nothing else."""

import jax
import jax.numpy as jnp
import numpy as np

from . import checks, draws
from .pytree import Array, Pytree, evolve

ENVIRONMENT, LEARNER = 0, 1
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_STREAM = 0xFFFFFFF0  # those just below it make offshoots
_MOST_LISTED = 64  # streams that are compared one by one


@jax.jit
def threefry(key0: Array, key1: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), on uint32 values."""
    keys = key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)
    x0, x1 = x0 + key0, x1 + key1
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            x0 = x0 + x1
            x1 = ((x1 << np.uint32(rotation)) | (x1 >> np.uint32(32 - rotation))) ^ x0
        x0, x1 = x0 + keys[block % 3], x1 + keys[(block + 1) % 3] + np.uint32(block)
    return x0, x1


class Rng(Pytree):
    """The random numbers of one party, the environment or the learner, at one moment of one lane.

    Each call gives numbers that are independent of all the others. For an array, pass an array of streams:
    `rng.normal(jnp.arange(5))`. Inside `lax.scan`, `fori_loop` or `vmap`, pass the counter as the stream.
    """

    seed: Array
    time: Array
    slot: Array
    party: int  # which of Threefry's two words to use, so that one evaluation serves both parties
    ready: Array = None  # stream 0, if it has been computed ahead
    separates: bool = True  # If not, a stream gives the same number whenever it is asked.

    def reserved(self, stream: Array | None = None) -> "Rng":
        """Numbers that no other call of this `Rng` gives: those of some streams, or by default of all.

        The result does not keep its own calls apart. Each stream gives the same number whenever it is asked.
        """
        if stream is not None:
            _check_streams(stream)
        if not self.separates:
            return self
        is_listed = stream is not None and not checks.is_traced(stream) and np.size(stream) <= _MOST_LISTED
        streams = tuple(np.asarray(stream).astype(np.uint32).ravel().tolist()) if is_listed else None
        taken = vars(self).setdefault("_taken", [])  # on the host, while the code is traced
        is_free = not any(draws.may_overlap(streams, earlier) for earlier in taken)
        source = self if is_free else self._offshoot(len(taken))
        taken.append(streams)
        # An offshoot's streams cannot meet any others, except those of a copy's offshoot of the same number.
        marked = streams if is_free else (-len(taken),)
        draws.mark((self.seed, self.time, self.slot), 0 if stream is None else stream, self.party, marked)
        return evolve(source, separates=False)

    def _offshoot(self, number: int) -> "Rng":
        """Another moment, made from this one's numbers, whose streams are all unused."""
        seed, slot = words(self.seed, self.time, self.slot, np.uint32(_KEY_STREAM - 2 * number - self.party))
        return Rng(seed, self.time, slot, self.party)

    def handed_on(self) -> "Rng":
        """An `Rng` for a later function, which cannot know what has been drawn from this one."""
        taken = vars(self).get("_taken")
        return self._offshoot(len(taken)) if taken else self

    def bits(self, stream: Array = 0) -> Array:
        """32 random bits."""
        source = self.reserved(stream)
        if source.ready is not None and isinstance(stream, int) and stream == 0:
            return source.ready
        return words(source.seed, source.time, source.slot, stream)[self.party]

    def uniform(self, stream: Array = 0) -> Array:
        """A float in (0, 1), on a grid of 2³² points."""
        return (self.bits(stream).astype(float) + 0.5) * 2.0**-32

    def integer(self, size: Array, *, stream: Array = 0) -> Array:
        """An int32 in 0..size−1."""
        if isinstance(size, int):
            checks.count("size", size, most=2**31)
        product = self.bits(stream).astype(jnp.uint64) * jnp.asarray(size, jnp.uint32).astype(jnp.uint64)
        return (product >> np.uint64(32)).astype(jnp.int32)

    def normal(self, stream: Array = 0) -> Array:
        """A standard normal."""
        return jax.scipy.special.ndtri(self.uniform(stream))

    def key(self, stream: Array | None = None) -> Array:
        """A `jax.random` key, for other distributions. Code that uses it runs on the scan engine.

        It takes one stream, which is needed only in a loop or a `vmap`.
        """
        if stream is None:
            data = self.bits(np.arange(_KEY_STREAM, _KEY_STREAM + 2, dtype=np.uint32))
        else:
            data = jnp.stack([self.bits(stream), self.bits(stream)], axis=-1)
        return jax.random.wrap_key_data(data, impl="threefry2x32")


def _check_streams(stream: Array) -> None:
    if isinstance(stream, tuple):
        raise TypeError(
            f"a draw takes streams, not the shape {stream}. For an array of n, pass jnp.arange(n)"
        )
    is_traced = checks.is_traced(stream)
    if (dtype := stream.dtype if is_traced else np.asarray(stream).dtype).kind not in "iub":
        raise TypeError(f"a draw's stream must be an integer, such as the counter of a loop, not {dtype}")
    if not is_traced and len(np.unique(stream)) < np.size(stream):
        raise ValueError(f"a draw {draws.EQUAL_STREAMS}")


def words(seed: Array, time: Array, slot: Array, stream: Array = 0) -> tuple[Array, Array]:
    """The environment's and the learner's 32 bits at one moment."""
    return threefry(*(jnp.asarray(part).astype(jnp.uint32) for part in (seed, stream, time, slot)))
