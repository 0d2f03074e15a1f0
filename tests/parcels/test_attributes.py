import pytest

from ogfcloud.errors import InputError
from tests.parcels.forest import listed, load, write


def joined(tmp_path, ids, text, **columns):
    (tmp_path / "a.csv").write_text(text)
    path = write(tmp_path / "a.gpkg", code=ids, **columns)
    return load(path, id="code", attributes=tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("ids", "text"),
    [
        (["007", "008"], "code,kind\n008,young\n007,old"),
        (["007", "008"], "code,kind\n7,old\n8.0,young"),
        ([7, 8], "Code;Kind\n007;old\n008;young\nTotal;2"),
        (["007", "7"], "code,kind\n7,young\n007,old"),
        (["12A", "12B"], "code,kind\n12a,old\n12b,young\n12b,young"),
        (["1.1", "1.10"], "code,kind\n1.10,young\n1.1,old"),
    ],
)
def test_rows_find_their_parcels(tmp_path, ids, text):
    frame = joined(tmp_path, ids, text).frame
    assert frame.label.tolist() == [1, 0]
    assert frame.parcel_id.tolist() == ids


def test_the_table_replaces_a_column_of_the_map_and_gaps_are_noted(tmp_path):
    parcels = joined(tmp_path, [1, 2, 3], "code,kind\n1,old\n2,young", KIND=["young"] * 3)
    assert listed(parcels.frame.label) == [1, 0, None]
    assert parcels.notes == [
        "Parcels with no row in the attribute table: 1.",
        "Columns in both the map and the table came from the table: KIND.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,kind\n1,old\n2,young\n1,young", "rows 2, 4 repeat an id"),
        ("code,kind\n1,old\n2,young\n04-Mar,old", r"row 4 \('04-Mar'\) is not in the map.*3-4"),
        ("code,kind,kind\n1,old,young\n2,young,old", "several columns like 'kind'"),
        ("code,kind,code\n1,old,2\n2,young,1", "several columns like 'code'"),
    ],
)
def test_an_unclear_join_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        joined(tmp_path, ["1", "2", "3-4"], text)


def test_garbled_label_words_point_to_the_encoding(tmp_path):
    table = tmp_path / "a.csv"
    table.write_bytes("code;kind\n1;bătrân\n2;tânăr".encode("cp1250"))
    path = write(tmp_path / "a.gpkg", code=[1, 2])
    label = {"column": "kind", "positive": "Bătrân", "negative": "Tânăr"}
    with pytest.raises(InputError, match=r"parcels\.attributes\.encoding"):
        load(path, id="code", label=label, attributes=table)
    parcels = load(path, id="code", label=label, attributes={"path": table, "encoding": "cp1250"})
    assert parcels.frame.label.tolist() == [1, 0]
