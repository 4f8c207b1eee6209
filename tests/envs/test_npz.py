import re
import zipfile

import numpy as np
import pytest
import scipy.sparse

import jaxagg as ja

P = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
R = np.arange(6.0).reshape(3, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def test_a_file_holds_the_arguments_of_from_arrays(path):
    arguments = {"P": P, "R": R, "start": [0.5, 0.5, 0], "horizon": 4, "reward_range": (-1, 9)}
    np.savez_compressed(path, **arguments, discount=0.9)
    model = ja.envs.read_npz(path)
    assert model.digest == ja.MDP.from_arrays(**arguments).digest
    assert (model.name, model.discount) == ("model", 0.9)
    assert ja.envs.read_npz(path, horizon=7).horizon == 7


def test_transitions_from_a_sparse_file(path):
    sparse = path.with_stem("P")
    np.savez(path, R=R, start=1)
    scipy.sparse.save_npz(sparse, scipy.sparse.csr_array(P.reshape(6, 3)))
    assert ja.envs.read_npz(path, sparse=sparse).digest == ja.MDP.from_arrays(P, R, start=1).digest
    with pytest.raises(ValueError, match="Pass it as sparse="):
        ja.envs.read_npz(sparse)


def test_a_sparse_file_with_a_stray_index_is_refused(path):
    np.savez(path, format=b"csr", shape=(1, 1), data=[1.0], indices=[10**6], indptr=[0, 1])
    with pytest.raises(ValueError, match=r"model\.npz: .*(index|indices)"):
        ja.envs.read_npz(path, sparse=path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"P": P}, "no array called R"),
        ({"P": P, "R": R, "horizn": 3}, "Did you mean 'horizon'?"),
        ({"P": P / 2, "R": R}, "P[0, 0] sums to 0.5"),
        ({"P": P, "R": np.array([{}], dtype=object)}, "allow_pickle=False"),
    ],
)
def test_errors_name_the_file_and_the_cause(path, arrays, message):
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match=rf"model\.npz: .*{re.escape(message)}"):
        ja.envs.read_npz(path)


def test_a_truncated_file_is_refused(path):
    np.savez(path, P=P, R=R)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"not a sound \.npz file"):
        ja.envs.read_npz(path)


def test_missing_actions_survive_a_file(tmp_path):
    np.savez(tmp_path / "m.npz", P=[[[0, 1], [0, 0]], [[1, 0], [0, 1]]], R=[[1, -np.inf], [2, 3]])
    assert ja.envs.read_npz(tmp_path / "m.npz").offered.tolist() == [[[True, False], [True, True]]]


def test_a_header_that_claims_too_much_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive, archive.open("P.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 4, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match=r"P\.npy would have 1,000,000 × 4 × 1,000,000 entries"):
        ja.envs.read_npz(tmp_path / "m.npz")
