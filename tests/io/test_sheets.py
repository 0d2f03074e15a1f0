import openpyxl
import pytest

from ogfcloud.errors import InputError
from ogfcloud.io.sheets import read_sheet

CLEAN = 'id,age,note\n007,120,"steep, wet"\n008,,\n'
ROWS = [["007", "120", "steep, wet"], ["008", "", ""]]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        b"sep=;\nid;age;note\n007;120;steep, wet\n008\n",
        b'Stands, 2020\n\n"id"\t"age"\t"note"\t\n 007 \t120\tsteep, wet\t\n\t\t\t\n008\t\t\t\n',
        CLEAN.replace("008", "id,age,note\n008").encode(),
    ],
)
def test_the_way_that_a_csv_is_saved_changes_nothing(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    frame = read_sheet(tmp_path / "a.csv", "ID")
    assert frame.columns.tolist() == ["id", "age", "note"]
    assert frame.to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", ["bătrân", "tânăr"]),
        ("cp1252", ["forêt âgée", "jeune"]),
        ("utf-8", ["gammel skog på ås", "ung"]),
        ("cp1251", ["старовозрастный лес", "молодой лес"]),
    ],
)
def test_windows_encodings_are_read(tmp_path, encoding, words):
    lines = ["id;kind", *(f"{number};{word}" for number, word in enumerate(words * 10))]
    (tmp_path / "a.csv").write_bytes("\n".join(lines).encode(encoding))
    options = {} if encoding in ("utf-8", "cp1252") else {"encoding": encoding}
    assert read_sheet(tmp_path / "a.csv", "id", **options)["kind"].tolist() == words * 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,age\n1,80\n2,80,5\n", "row 3: 3 cells under a header of 2"),
        ('id,note\n1,"wet\n2,dry\n', "row 2: a quotation mark is never closed"),
        ("idd;age\n1;80\n", "no column 'id'. Did you mean 'idd'"),
        ("\n", "holds no table"),
        ("", "it is empty"),
    ],
)
def test_a_broken_csv_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_sheet(tmp_path / "a.csv", "id")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def test_a_table_is_found_in_a_workbook_with_its_row_numbers(tmp_path):
    rows = [[], ["Stands"], [None, "id", "age"], [None, "007", 120], [None, 8], [None, 9, 80.5]]
    book = workbook(about=[["Made in 2020"]], stands=rows)
    book["stands"].merge_cells("C4:C5")
    book.save(tmp_path / "a.xlsx")
    assert read_sheet(tmp_path / "a.xlsx", "id").to_dict("index") == {
        4: {"id": "007", "age": "120"},
        5: {"id": "8", "age": "120"},
        6: {"id": "9", "age": "80.5"},
    }


def test_two_sheets_with_the_column_need_a_choice(tmp_path):
    workbook(north=[["id"], [1]], south=[["id"], [2]]).save(tmp_path / "a.xlsx")
    assert read_sheet(tmp_path / "a.xlsx", "id", sheet="South")["id"].tolist() == ["2"]
    with pytest.raises(InputError, match="several sheets: north, south"):
        read_sheet(tmp_path / "a.xlsx", "id")


def test_a_missing_or_damaged_file_is_refused(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(b"PK")
    workbook(north=[["id"], [1]]).save(tmp_path / "renamed.csv")
    for name in ["a.xlsx", "renamed.csv", "absent.csv"]:
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            read_sheet(tmp_path / name, "id")
