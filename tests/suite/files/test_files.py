"""`load` and `save`, against NumPy's and h5py's own readers and writers."""

import errno
import os
import pickle
import re
import stat
import zipfile

import h5py
import numpy as np
import pytest

import distkit as dk
from distkit.files import read_header, tiles, writing
from support.arrays import assert_same, layouts, random_split

CUBE = np.arange(5 * 4 * 7, dtype=np.float32).reshape(5, 4, 7)
ORDINARY = {
    "plain": CUBE,
    "fortran": np.asfortranarray(CUBE),
    "big-endian": np.asfortranarray(CUBE[0].astype(">i2")),
    "bool": CUBE[0] % 3 == 0,
    "complex": (CUBE[0] * (1 - 2j)).astype(">c16"),
    "half": CUBE[0, 0].astype(np.float16),
    "0-d": np.array(2.5),
    "no rows": np.zeros((0, 3), np.uint8),
    "no columns": np.zeros((3, 0)),
}
both_formats = pytest.mark.parametrize("name", ["x.npy", "x.h5"])


@pytest.fixture(autouse=True)
def unsynced(monkeypatch):
    """Only a power cut would notice, and tests/files checks the order of syncs."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)


def once(action, *args, **kwargs):
    """Rank 0 acts while the others wait."""
    mesh = dk.get_mesh()
    mesh.barrier()
    if mesh.rank == 0:
        action(*args, **kwargs)
    mesh.barrier()


def write_h5(path, datasets, **options):
    with h5py.File(path, "a") as file:
        for name, array in datasets.items():
            file.create_dataset(name, data=array, **options)


def stored(path, dataset="data"):
    if path.suffix == ".npy":
        array = np.load(path)
    else:
        with h5py.File(path) as file:
            array = file[dataset][...]
    dk.get_mesh().barrier()
    return array


def native(array):
    return array.astype(array.dtype.newbyteorder("="))


def assert_stored(path, expected, dataset="data"):
    np.testing.assert_array_equal(stored(path, dataset), expected, strict=True)


def assert_loads(path, expected, **options):
    assert read_header(path, **options) == (expected.shape, native(expected).dtype)
    for axis in (None, *range(expected.ndim)):
        x = dk.load(path, split=axis, **options)
        assert x.split == axis
        assert all(shard.flags.c_contiguous for shard in x.local_shards)
        assert_same(x, native(expected))


def contents(folder):
    found = {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}
    dk.get_mesh().barrier()
    return found


def assert_refused(kind, words, call, path, *args, **kwargs):
    """The error names the file and the cause, and nothing on the disk changes."""
    before = contents(path.parent)
    with pytest.raises(kind, match=words) as caught:
        call(path, *args, **kwargs)
    assert str(path) in str(caught.value)
    assert contents(path.parent) == before


def test_ordinary_arrays_load_from_every_format(shared_tmp):
    def write():
        np.savez(shared_tmp / "stored.npz", **ORDINARY)
        np.savez_compressed(shared_tmp / "packed.npz", **ORDINARY)
        write_h5(shared_tmp / "all.h5", ORDINARY)
        for name, array in ORDINARY.items():
            np.save(shared_tmp / f"{name}.npy", array)

    once(write)
    for name, array in ORDINARY.items():
        assert_loads(shared_tmp / f"{name}.npy", array)
        for file in ("stored.npz", "packed.npz", "all.h5"):
            assert_loads(shared_tmp / file, array, dataset=name)
    assert dk.load(shared_tmp / "0-d.npy").split is None


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions_load_and_grow(shared_tmp, version):
    path = shared_tmp / "données d'été.npy"

    def write():
        with open(path, "wb") as file:
            np.lib.format.write_array(file, CUBE, version)

    once(write)
    assert_same(dk.load(str(path), split=-1), CUBE)
    dk.save(path, CUBE[:2], append=True)
    assert_stored(path, np.concatenate([CUBE, CUBE[:2]]))


def test_shards_are_those_of_array_split(shared_tmp):
    dk.init(num_shards=7)
    once(np.save, shared_tmp / "x.npy", CUBE)
    x = dk.load(shared_tmp / "x.npy")
    assert x.counts == (1, 1, 1, 1, 1, 0, 0)
    address = x.data_ptr()
    x += 1
    assert x.data_ptr() == address


@pytest.mark.parametrize("tile_bytes", [8, 100, 700])
def test_arrays_larger_than_a_tile(shared_tmp, monkeypatch, tile_bytes):
    monkeypatch.setattr(tiles, "TILE_BYTES", tile_bytes)
    monkeypatch.setattr(writing, "_SHORT_RUN", 16)
    dk.init(num_shards=3)
    array = np.arange(3 * 2 * 9).reshape(3, 2, 9)
    once(np.savez_compressed, shared_tmp / "x.npz", np.asfortranarray(array))
    once(write_h5, shared_tmp / "gzip.h5", {"a/b/c": array}, chunks=(2, 1, 4), compression="gzip")
    assert_loads(shared_tmp / "x.npz", array)
    assert_loads(shared_tmp / "gzip.h5", array)
    for path in (shared_tmp / "x.npy", shared_tmp / "x.h5"):
        for axis in range(3):
            dk.save(path, dk.tensor((array + axis).astype(np.int16), split=axis))
            assert_stored(path, (array + axis).astype(np.int16))
        assert_loads(path, (array + 2).astype(np.int16))


def test_long_rows_are_read_and_written_in_place(shared_tmp):
    mesh = dk.init(num_shards=3)
    array = np.arange(2 * 15_000.0).reshape(2, -1)
    x, sent = dk.tensor(array, split=1), mesh.transport.bytes_sent
    dk.save(shared_tmp / "x.npy", x)
    again = dk.load(shared_tmp / "x.npy", split=1)
    assert mesh.transport.bytes_sent == sent
    assert_stored(shared_tmp / "x.npy", array)
    assert_same(again, array)


@both_formats
def test_any_layout_saves(shared_tmp, name):
    windows = np.lib.stride_tricks.sliding_window_view(CUBE, 3, axis=0)
    cases = [(x, CUBE) for x in layouts(CUBE)]
    cases += [(array, native(array)) for array in ORDINARY.values()]
    cases += [
        (dk.split_data(CUBE).T, CUBE.T),
        (dk.sliding_window_view(dk.split_data(CUBE), 3, axis=0), windows),
        (dk.tensor(CUBE, split=2, requires_grad=True), CUBE),
        ([[1, 2]], np.array([[1, 2]])),
    ]
    for x, expected in cases:
        dk.save(shared_tmp / name, x)
        assert_stored(shared_tmp / name, expected)
    assert os.listdir(shared_tmp) == [name]


def test_a_saved_npy_is_numpys_byte_for_byte(shared_tmp):
    dk.save(shared_tmp / "own.npy", dk.tensor(CUBE, split=1))
    once(np.save, shared_tmp / "numpy.npy", CUBE)
    assert (shared_tmp / "own.npy").read_bytes() == (shared_tmp / "numpy.npy").read_bytes()


@both_formats
def test_append_writes_a_file_in_pieces(shared_tmp, name):
    rng, path = np.random.default_rng(0), shared_tmp / name
    pieces = [rng.normal(size=(rows, 3, 2)) for rows in (0, 4, 0, 1, 7, 300)]
    once(path.touch)
    for piece in pieces:
        dk.save(path, random_split(rng, piece), append=True)
    assert_stored(path, np.concatenate(pieces))
    assert_refused(ValueError, r"shape \(1, 3\)", dk.save, path, np.ones((1, 3)), append=True)
    assert_refused(ValueError, "int64", dk.save, path, np.ones((1, 3, 2), int), append=True)
    assert_refused(ValueError, "0-d", dk.save, path, 1.0, append=True)


def test_append_to_other_writers_files(shared_tmp):
    path, old = shared_tmp / "x.npy", CUBE.astype(">f4")
    text = b"{'descr': '>f4', 'fortran_order': False, 'shape': (5, 4, 7), }".ljust(69) + b"\n"
    tight = b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + old.tobytes()
    for write, content in [(np.save, old), (np.save, np.asfortranarray(old)), (_write, tight)]:
        once(write, path, content)
        dk.save(path, dk.tensor(CUBE, split=1), append=True)
        assert_stored(path, np.concatenate([CUBE, CUBE]).astype(">f4"))


def _write(path, content):
    path.write_bytes(content)


def test_hdf5_keeps_the_rest_of_the_file(shared_tmp):
    path = shared_tmp / "run 1.hdf5"

    def write():
        with h5py.File(path, "w", userblock_size=1024) as file:
            file["raw/a"] = CUBE
            file["raw/a"].attrs["unit"] = "m"

    once(write)
    dk.save(path, dk.split_data(CUBE + 1), dataset="raw/a")
    dk.save(path, dk.split_data(CUBE + 2), dataset="new/b", append=True)
    assert_loads(path, CUBE + 1, dataset="/raw/a")
    assert_stored(path, CUBE + 2, "new/b")
    with h5py.File(path) as file:
        assert dict(file["raw/a"].attrs) == {"unit": "m"}
    assert_refused(ValueError, "several.*'new/b', 'raw/a'", dk.load, path)
    assert_refused(ValueError, "no dataset 'raw'.*'raw/a'", dk.load, path, dataset="raw")
    assert_refused(ValueError, "is a group", dk.save, path, CUBE, dataset="raw")
    assert_refused(ValueError, "HDF5", dk.save, path, CUBE, dataset="raw/a/below")


PACKED = {"scale_factor": 0.5, "add_offset": 9.0, "_FillValue": np.int16(-1), "valid_max": 99}


def attributes_after(path, old_dtype, attributes, new_dtype):
    def write():
        with h5py.File(path, "w") as file:
            file["t"] = CUBE.astype(old_dtype)
            file["t"].attrs.update(attributes)

    once(write)
    dk.save(path, dk.split_data(CUBE.astype(new_dtype)), dataset="t")
    with h5py.File(path) as file:
        return dict(file["t"].attrs)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("old", "attributes", "new", "kept"),
    [
        ("i2", PACKED, "f4", {}),
        (">f4", {"scale_factor": 0.5, "actual_range": [0, 1]}, "f4", {}),
        ("i1", {"_Unsigned": "true", "_FillValue": np.int8(-1)}, "f8", {}),
        ("i1", {"dtype": "bool", "MATLAB_class": "logical"}, "f8", {}),
        ("f8", {"missing_value": 1e20}, "f4", {"missing_value": np.float32(1e20)}),
        ("f8", {"_FillValue": np.nan, "valid_min": 2.0}, "i2", {}),
        ("f8", {"_FillValue": 1e300}, "f4", {}),
    ],
)
def test_attributes_of_the_old_encoding_go(shared_tmp, old, attributes, new, kept):
    found = attributes_after(shared_tmp / "x.h5", old, {**attributes, "units": "K"}, new)
    assert found.pop("units") == "K"
    assert found == kept
    assert all(found[name].dtype == np.asarray(kept[name]).dtype for name in kept)


def test_links_do_not_count_as_further_datasets(shared_tmp):
    path = shared_tmp / "x.h5"

    def write():
        with h5py.File(path, "w") as file:
            file["group/a"] = CUBE
            file["group/loop"], file["same"] = file["group"], file["group/a"]
            file["soft"], file["far"] = h5py.SoftLink("/none"), h5py.ExternalLink("none.h5", "/")

    once(write)
    assert_loads(path, CUBE)


def test_replacing_a_dataset_reuses_its_space(shared_tmp):
    path, x = shared_tmp / "x.h5", dk.zeros((300, 700), split=0)
    for name in "ababa":
        dk.save(path, x, dataset=name)
    assert path.stat().st_size < 2.1 * x.size * 8


def test_hdf5_datasets_that_cannot_be_written(shared_tmp):
    path, outer = shared_tmp / "fixed.h5", shared_tmp / "outer.h5"

    def write():
        write_h5(path, {"a": CUBE})
        with h5py.File(outer, "w") as file:
            file["far"] = h5py.ExternalLink(str(path), "/")

    once(write)
    assert_refused(ValueError, "at most 5 rows", dk.save, path, CUBE, dataset="a", append=True)
    assert_refused(ValueError, "link into", dk.save, outer, CUBE, dataset="far/a")
    assert_loads(outer, CUBE, dataset="far/a")


def test_an_ambiguous_npz(shared_tmp):
    path = shared_tmp / "x.npz"
    once(np.savez, path, a=CUBE, b=CUBE[0])
    assert_refused(ValueError, "several.*'a', 'b'", dk.load, path)
    assert_refused(ValueError, "no dataset 'c'.*'a', 'b'", dk.load, path, dataset="c")
    assert_same(dk.load(path, dataset="b.npy"), CUBE[0])
    once(np.savez, path)
    assert_refused(ValueError, "no array", dk.load, path)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.h5"])
def test_missing_truncated_and_foreign_files(shared_tmp, name):
    path = shared_tmp / name
    assert_refused(FileNotFoundError, "No such file", dk.load, path)
    once(np.savez, path, CUBE) if name == "x.npz" else dk.save(path, CUBE)
    whole = contents(shared_tmp)[name]
    for content, words in [
        (whole[:-1], "truncated"),
        (whole[:20], "damaged|truncated|HDF5"),
        (b"a,b\n1,2\n", "not a .npy|HDF5"),
        (b"", "empty"),
    ]:
        once(path.write_bytes, content)
        assert_refused(ValueError, words, dk.load, path)
        assert_refused(ValueError, words, read_header, path)
        if content and name != "x.npz":
            assert_refused(ValueError, words, dk.save, path, CUBE, append=True)


def test_a_damaged_compressed_member(shared_tmp):
    path = shared_tmp / "x.npz"
    once(np.savez_compressed, path, np.arange(9999.0))
    content = bytearray(contents(shared_tmp)["x.npz"])
    content[len(content) * 3 // 4] ^= 4
    once(path.write_bytes, content)
    assert_refused(ValueError, "damaged|truncated", dk.load, path)


@pytest.mark.parametrize("split", [None, 0, 1])
@pytest.mark.parametrize("shape", [(9, 700), (5, 3000), (2000, 2)])
def test_a_flipped_bit_in_a_stored_member(shared_tmp, split, shape):
    path, array = shared_tmp / "x.npz", np.random.default_rng(0).normal(size=shape)
    once(np.savez, path, array)
    assert_same(dk.load(path, split=split), array)
    whole = contents(shared_tmp)["x.npz"]
    # The last of these makes the header's shape smaller, but not impossible.
    digit = whole.index(b"'shape': (") + 10
    for place, bit in [(len(whole) // 2, 4), (len(whole) - 200, 1), (digit, 2 - shape[0] % 2)]:
        content = bytearray(whole)
        content[place] ^= bit
        once(path.write_bytes, content)
        assert_refused(ValueError, "damaged", dk.load, path, split=split)


def npy_with(header):
    return b"\x93NUMPY\x02\x00" + len(header).to_bytes(4, "little") + header.encode()


def npy_of_shape(shape):
    return npy_with(str({"descr": "<f8", "fortran_order": False, "shape": shape}))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "claims 4294967295 bytes"),
        (npy_with("-" * 9000 + "1"), "header is damaged"),
        (npy_of_shape((0, 2**70)), "its shape is"),
        (npy_of_shape((2**50,)) + bytes(4096), "truncated"),
    ],
    ids=["long", "deep", "empty but wide", "large"],
)
def test_impossible_sizes_are_refused_before_allocating(shared_tmp, content, words):
    path, archive = shared_tmp / "x.npy", shared_tmp / "x.npz"

    def pack(method):
        with zipfile.ZipFile(archive, "w", method) as file:
            file.writestr("a.npy", content)
            file.getinfo("a.npy").file_size = 2**60

    once(path.write_bytes, content)
    assert_refused(ValueError, words, dk.load, path)
    assert_refused(ValueError, words, dk.save, path, CUBE, append=True)
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        once(pack, method)
        assert_refused(ValueError, words, dk.load, archive)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


def test_nothing_is_unpickled(shared_tmp):
    objects = np.array([Trap()])
    once(np.save, shared_tmp / "x.npy", objects)
    once(np.savez, shared_tmp / "x.npz", objects)
    once((shared_tmp / "bare.npy").write_bytes, pickle.dumps(Trap()))
    assert_refused(ValueError, "never unpickles", dk.load, shared_tmp / "x.npy")
    assert_refused(ValueError, "never unpickles", dk.load, shared_tmp / "x.npz")
    assert_refused(ValueError, "not a .npy", dk.load, shared_tmp / "bare.npy")


def test_bad_arguments(shared_tmp):
    path = shared_tmp / "x.npy"
    once(np.save, path, np.array(["text"]))
    assert_refused(ValueError, "<U4 is not supported", dk.load, path)
    dk.save(path, CUBE)
    assert_refused(np.exceptions.AxisError, "axis 3", dk.load, path, split=3)
    assert_refused(ValueError, "dataset=", dk.load, path, dataset="a")
    assert_refused(ValueError, "dataset=", dk.save, path, CUBE, dataset="a")
    assert_refused(ValueError, "must end in .npy", dk.save, shared_tmp / "x.npz", CUBE)
    with pytest.raises(TypeError, match="path must be"):
        dk.save(CUBE, path)
    with pytest.raises(FileNotFoundError, match=r"folder to save in.*absent/x\.npy"):
        dk.save(shared_tmp / "absent/x.npy", CUBE)
    once((shared_tmp / "folder.npy").mkdir)
    once(os.mkfifo, shared_tmp / "pipe.npy")
    for call, *args in [(dk.load,), (dk.save, CUBE)]:
        assert_refused(IsADirectoryError, "folder", call, shared_tmp / "folder.npy", *args)
        assert_refused((OSError, ValueError), "pipe", call, shared_tmp / "pipe.npy", *args)


def test_the_content_decides_the_format(shared_tmp):
    dk.save(shared_tmp / "X.H5", CUBE)
    once(os.rename, shared_tmp / "X.H5", shared_tmp / "x.mat")
    assert_loads(shared_tmp / "x.mat", CUBE)

    def write():
        np.save(shared_tmp / "a.npy", CUBE)
        with zipfile.ZipFile(shared_tmp / "x.zip", "w", zipfile.ZIP_BZIP2) as archive:
            archive.writestr("README", "not an array")
            archive.write(shared_tmp / "a.npy", "a.npy")

    once(write)
    assert_loads(shared_tmp / "x.zip", CUBE)


@both_formats
def test_links_and_permissions_survive(shared_tmp, name):
    real, link = shared_tmp / ("é" * 120 + name), shared_tmp / f"link {name}"
    once(link.symlink_to, real.name)
    dk.save(link, CUBE)
    once(real.chmod, 0o640)
    dk.save(link, dk.split_data(CUBE + 1))
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert_stored(real, CUBE + 1)


@pytest.mark.parametrize("append", [False, True])
def test_a_write_that_fails_on_one_rank(shared_tmp, monkeypatch, append):
    mesh, path = dk.get_mesh(), shared_tmp / "x.npy"
    dk.save(path, CUBE)

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if mesh.rank == mesh.num_ranks - 1:
        monkeypatch.setattr(writing, "write_at", full)
    x = dk.ones((mesh.num_shards, 4, 7), np.float32, split=0)
    assert_refused(OSError, "No space left", dk.save, path, x, append=append)


def test_an_hdf5_append_in_several_slabs_is_whole_or_undone(shared_tmp, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_BYTES", 100)
    path, options = shared_tmp / "x.h5", {"chunks": (2, 3, 4), "maxshape": (None, 4, 7)}
    once(write_h5, path, {"data": CUBE.astype(">f4")}, compression="gzip", **options)
    for axis in (None, 0, 1, 2):
        dk.save(path, dk.tensor(CUBE, split=axis), append=True)
    room = iter(range(3))

    def filling(dataset, *args, write=h5py.Dataset.__setitem__):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(dataset, *args)

    monkeypatch.setattr(h5py.Dataset, "__setitem__", filling)
    with pytest.raises(OSError, match="No space left"):
        dk.save(path, dk.split_data(CUBE), append=True)
    assert_stored(path, np.concatenate([CUBE] * 5).astype(">f4"))


def test_an_hdf5_file_that_one_rank_is_writing_is_not_replaced(shared_tmp):
    mesh, path = dk.get_mesh(), shared_tmp / "x.h5"
    file = h5py.File(path, "w") if mesh.rank == mesh.num_ranks - 1 else None
    with pytest.raises(OSError, match="open for writing in h5py"):
        dk.save(path, CUBE, dataset="a")
    if file:
        file["later"] = CUBE
        file.close()
    mesh.barrier()
    assert_stored(path, CUBE, "later")


def test_relative_paths_in_different_folders(shared_tmp, monkeypatch):
    mesh, own = dk.get_mesh(), shared_tmp / f"rank {dk.get_mesh().rank}"
    own.mkdir()
    monkeypatch.chdir(own)
    np.save("copy.npy", CUBE)
    assert_same(dk.load("copy.npy"), CUBE)
    if mesh.num_ranks == 1:
        dk.save("new.npy", CUBE)
        return assert_stored(own / "new.npy", CUBE)
    np.save("differs.npy", np.append(CUBE, mesh.rank))
    once(np.save, "first.npy", CUBE)
    before = contents(own)
    with pytest.raises(dk.MismatchError, match=r"differs\.npy' is not the same file on every rank"):
        dk.load("differs.npy")
    for name, call in [
        ("first.npy", dk.load),
        ("new.h5", lambda name: dk.save(name, CUBE)),
        ("copy.npy", lambda name: dk.save(name, CUBE, append=True)),
    ]:
        with pytest.raises(FileNotFoundError, match=f"rank 1 cannot see.*{re.escape(name)}"):
            call(name)
    with pytest.raises(dk.MismatchError, match=r"(?s)`path`.*0\.npy.*1\.npy"):
        dk.save(shared_tmp / f"{mesh.rank}.npy", CUBE)
    assert contents(own) == before


@both_formats
def test_a_replicated_array_that_differs_in_one_element(shared_tmp, name):
    mesh = dk.get_mesh()
    if mesh.num_ranks == 1:
        pytest.skip("needs several ranks")
    table = np.zeros((5000, 7))
    table[1234, 5] = mesh.rank
    with pytest.raises(dk.MismatchError, match="different values for `x`"):
        dk.save(shared_tmp / name, table)
    assert contents(shared_tmp) == {}
