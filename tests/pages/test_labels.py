import datetime
import unicodedata

import openpyxl
import pytest
from PIL import Image

from wrlib.pages.collections import describe_writers, read_collection, writers_of
from wrlib.pages.label_tables import Label, read_labels
from wrlib.pages.scans import read_scan

pytestmark = pytest.mark.filterwarnings("error")


def collection(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(folder / name)
    return folder


@pytest.fixture
def labelled(tmp_path):
    """The pages and the summary for the folder `mine`, with a catalogue beside it."""

    def read(text, *names, required=True):
        (tmp_path / "l.csv").write_text(text, encoding="utf-8")
        folder, summaries = collection(tmp_path / "mine", *(names or ("a.png", "b.png"))), []
        return read_collection(folder, tmp_path / "l.csv", required, report=summaries.append), summaries[0]

    return read


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "file,writer\na.png,Jörg\nb.png,NA\n",
        "My hands;;\r\n\r\nWriter ID;File_Name;\r\nJörg;a.png;\r\n;;\r\nNA;b.png;\r\n",
        'sep=\t\nFILE\tSCRIBE\n"a.png"\t Jörg \nb.png\tNA',
        "a.png Jörg\nb.png NA\n",
        "sep=;\nMy hands;\n\na.png;Jörg\nb.png;NA\n",
        "file\xa0name,writer\na.png\xa0,Jörg\nb.png,NA\n",
    ],
)
def test_label_files_as_they_are_saved(tmp_path, text, encoding):
    (tmp_path / "l.csv").write_bytes(text.encode(encoding))
    labels = read_labels(tmp_path / "l.csv")
    assert {name: label.value for name, label in labels.items()} == {"a.png": "Jörg", "b.png": "NA"}


@pytest.mark.parametrize(
    ("writer", "note", "encoding"),
    [
        ("Jörg", "MS №5", "utf-8"),
        ("Иван", "x", "utf-8"),
        ("Иван", "x", "utf-16"),
        ("José", "“Petição”, 5 €", "cp1252"),
    ],
)
def test_a_short_label_file_keeps_its_letters(tmp_path, writer, note, encoding):
    (tmp_path / "l.csv").write_bytes(f"file;writer;note\na.png;{writer};{note}\n".encode(encoding))
    assert read_labels(tmp_path / "l.csv") == {"a.png": Label(writer, {"note": note})}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,writer\na.png,1\na.png,2\n", "line 3: a.png is both"),
        ('file,writer\na.png,"1\nb.png,2\n', "is a quote left open"),
        ('file,writer,note\na.png,",x\nb.png,",y\nc.png,1,z\n', "line 2: a stray quote"),
        ('file,writer,note\nc,1,z\na,1,"\nb,1,"\n', "line 3: a stray quote"),
        ('file,writer,note\na.png,1,"x\nb.png,1,5"\n', "line 2: a stray quote"),
        ('file,writer,note,folio\na.png,",",1r\n', "line 2: a stray quote"),
        ('file,writer\nb.png,1\na.png,""""\n', "line 3: write out the value"),
        ("file,writer,folio\na.png,1,2r\na.png,1,3r\n", "line 3: a.png is both '2r' and '3r' under 'folio'"),
        ("file,hand,scribe\na.png,1,A\nb.png,1,B\n", "line 3: the columns 'hand' and 'scribe'"),
        ("file,writer,writer\na.png,1,A\nb.png,2,A\n", "could each name the writer"),
        ("file,writer\nx/A.png,1\nX/A.PNG,2\n", "both name x/a.png"),
        ("shelfmark,title,date\nMS 1,a,1410\nMS 2,b,1420\n", "found no header"),
        ("\n", "has no rows"),
        ("plik,colour,size\na.png,red,1\n", "found no header"),
        ("file,writer\nother.png,1\n", "no row names a file"),
        ("file,writer\na.png,1\n", "could be x/a.png or y/a.png"),
    ],
)
def test_ambiguous_label_files_are_refused(tmp_path, text, cause):
    (collection(tmp_path, "x/a.png", "y/a.png") / "labels.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_collection(tmp_path)


@pytest.mark.parametrize(
    ("text", "column", "writers"),
    [
        ("file,author,copyist\na,Bede,X\nb,Bede,Y", "copyist", "XY"),
        ("file,author\na,X\nb,Y", "author", "XY"),
        ("file,writer name,writer id\na,X,1\nb,Y,2", "writer id", "12"),
        ("file,writer,hand\na,,X\nb,,Y", "hand", "XY"),
        ("a X\nb Y", "", "XY"),
        ("FILENAME,ID\na.png,0\nb.png,0", "ID", "00"),
        ("FILENAME,ID,note\na.png,0,x\nb.png,0,y", "ID", "00"),
        ("id,image\n7,a.png\n7,b.png", "id", "77"),
        ('file,writer,note\na,X,"torn, at the foot\nsee b, c, and d"\nb,Y,5" wide', "writer", "XY"),
    ],
)
def test_the_column_that_is_taken_for_the_writer_is_named(labelled, text, column, writers):
    pages, summary = labelled(text)
    assert (summary.writer_column, writers_of(pages), summary.clean) == (column, list(writers), True)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("fichier;cote\na;MS 1\nb;MS 2", {"cote": "MS 1"}),
        ("plik;sygnatura\na;MS 1\nb;MS 2", {"sygnatura": "MS 1"}),
        ("file,hand,scribe\na,1,X\nb,1,Y", {"hand": "1", "scribe": "X"}),
        ("file,id\na,1\nb,2", {"id": "1"}),
        ("file,id,note\na,1,x\nb,1,y", {"id": "1", "note": "x"}),
        ("file,note,note\na,x,\na,,y\nb", {"note": "x", "note (2)": "y"}),
    ],
)
def test_without_a_sure_writer_the_columns_are_kept(labelled, text, columns):
    pages, summary = labelled(text, required=False)
    assert (summary.writer_column, pages[0].writer, pages[0].columns) == (None, "a", columns)


@pytest.mark.parametrize(
    "text", ["plik;folio\na.png;1r\nb.png;2r\n", "file,folio,link\na.png,1r,\nb.png,2r,\n"]
)
def test_a_file_without_writers_is_a_catalogue(labelled, tmp_path, text):
    pages, summary = labelled(text)
    assert [(page.writer, page.columns["folio"]) for page in pages] == [("a", "1r"), ("b", "2r")]
    assert "no column was taken for the writer" in str(summary) and not summary.clean
    with pytest.raises(ValueError, match=r"found no column of labels .* among: folio"):
        read_labels(tmp_path / "l.csv")


@pytest.mark.parametrize(
    "cell",
    [
        "unknown",
        "?",
        "???",
        "-",
        "n/a",
        "#N/A",
        "N.N.",
        "Anon.",
        "[Anonymous]",
        "Unknown hand",
        "inconnu",
        "NaN",
        "nan",
        "not identified",
        "no writer",
        "Unspecified",
        "unbekannte Hand",
    ],
)
def test_a_placeholder_is_no_writer(labelled, cell):
    names = "ms/a.png", "ms/b.png", "ms/c.png"
    pages, _ = labelled(f"file,writer\na,{cell}\nb,{cell}\nc,X\n", *names)
    assert [page.writer for page in pages] == ["", "", "X"]
    assert len(set(writers_of(pages))) == 3
    assert describe_writers(pages) == (
        "1 writer, named by the column 'writer' of l.csv; the writer of 2 pages is unknown"
    )


@pytest.mark.parametrize("cell", ["Anonymous 2", "A?", "NA", "Nan", "0", "*", "Hand"])
def test_a_name_that_tells_writers_apart_is_no_placeholder(labelled, cell):
    assert labelled(f"file,writer\na,{cell}\nb,X\n")[0][0].writer == cell


@pytest.mark.parametrize(
    ("rows", "writers"),
    [
        ("file,writer\nms.1,X\n007,Y", "XXY"),
        ("folder,writer\nMS.1/,X\n7,Y", "XXY"),
        ("date,manuscript,scribe\n1410,ms.1,X\n1420,007,Y", "XXY"),
        ("Image File Name;Writer;Notes\na.png;X;\nb.png;X;torn\nc.png;Y;", "XXY"),
        ("file,writer\nmine,Z\nms.1/quire,Y\nc.png,X", "ZYX"),
        ("file,writer\nD:\\old\\mine\\ms.1,X\nD:\\old\\mine\\007,Y", "XXY"),
    ],
)
def test_a_row_may_name_a_folder_and_the_nearest_row_counts(labelled, rows, writers):
    pages, summary = labelled(rows, "ms.1/a.png", "ms.1/quire/b.png", "007/c.png")
    assert writers_of(sorted(pages, key=lambda page: page.path.name)) == list(writers)
    assert summary.clean


def test_a_numbered_folder_is_not_taken_for_a_page_whose_zeros_were_dropped(labelled):
    pages, summary = labelled("file,writer\n1,X\n2,Y", "1/001.png", "1/002.png", "2/003.png")
    assert (writers_of(pages), summary.clean) == (list("XXY"), True)


def test_the_ids_of_a_catalogue_do_not_replace_the_writers_of_folders(labelled):
    pages, _ = labelled("file,id,date\na,7,1410\nb,7,1410\nc,8,1420", "X/a.png", "X/b.png", "Y/c.png")
    assert (writers_of(pages), pages[0].columns["id"]) == (list("XXY"), "7")


def test_a_row_that_could_name_two_folders_is_refused(labelled):
    with pytest.raises(ValueError, match="'scans' could be x/scans or y/scans"):
        labelled("file,writer\nscans,X\n", "x/scans/a.png", "y/scans/b.png")


def test_a_file_without_a_header_may_leave_a_label_empty(labelled):
    assert writers_of(labelled("a.png,\nb.png,X\n")[0]) == ["a", "X"]


def test_a_cell_may_be_long(labelled):
    assert len(labelled(f"file,writer,note\na,X,{'n' * 200_000}\nb,Y,")[0][0].columns["note"]) == 200_000


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    collection(tmp_path / "scans", "a.png")
    (tmp_path / "l.csv").write_text("file,writer\n~/scans/a.png,X\n")
    (page,) = read_collection("~/scans", "~/l.csv")
    assert (page.path, page.writer) == (tmp_path / "scans/a.png", "X")
    assert read_scan("~/scans/a.png").shape == (8, 8)


def test_rows_and_pages_without_a_partner_are_counted_and_named(labelled, tmp_path):
    pages, summary = labelled("file,hand\nmine/a.png,X\ntheirs/b.png,Y\n", required=False)
    assert writers_of(pages) == ["X", "b"]
    assert str(summary) == (
        f"{tmp_path / 'l.csv'}: the column 'hand' was taken for the writer; "
        "1 of 2 rows name no page (theirs/b.png); 1 of 2 pages have no row (b.png)"
    )
    with pytest.warns(match="1 of 2 rows name no page"):
        read_collection(tmp_path / "mine", tmp_path / "l.csv", writers_required=False)


@pytest.mark.parametrize(
    ("first", "second", "writers", "note"),
    [
        (r"D:\old\mine\a.png", r"D:\old\mine\b.png", "XY", None),
        (r"D:\old\mine\a.png", r"D:\old\theirs\b.png", "Xb", "no writer for 1"),
        (r"D:\Scans\a.png", r"D:\Scans\b.png", "XY", "the rows' folder D:/Scans was taken to be this one"),
        ("theirs/a.png", "theirs/b.png", None, None),
        ("/old/theirs/a.png", "/old/others/b.png", None, None),
    ],
)
def test_a_row_of_another_manuscript_is_not_taken(labelled, first, second, writers, note):
    text = f"file,writer\n{first},X\n{second},Y\n"
    if writers is None:
        with pytest.raises(ValueError, match="no row names a file"):
            labelled(text)
    else:
        pages, summary = labelled(text)
        assert writers_of(pages) == list(writers)
        assert note in str(summary) if note else summary.clean


def test_a_folder_may_be_renamed_with_its_label_file_in_it(tmp_path):
    (collection(tmp_path, "x/a.png") / "labels.csv").write_text("file,writer\nscans/x/a.png,X\n")
    assert writers_of(read_collection(tmp_path)) == ["X"]


def test_zeros_that_a_spreadsheet_dropped(labelled):
    pages, _ = labelled("file,writer\n999,X\n1,Y\n0,Z\n", "000.png", "01.png", "0999.png", "1.png")
    assert writers_of(pages) == ["Z", "01", "X", "Y"]
    with pytest.raises(ValueError, match=r"'999' could be 00999\.png or 0999\.png"):
        labelled("file,writer\n999,X\n", "00999.png")


def test_spellings_of_one_writer_become_the_commonest(labelled):
    names = ["józef  1", "Józef 1", "Józef 1", unicodedata.normalize("NFD", "Józef1"), "1 2", "12"]
    text = "file,writer\n" + "".join(f"{n}.png,{name}\n" for n, name in enumerate(names))
    pages, summary = labelled(text, *(f"{n}.png" for n in range(6)))
    assert writers_of(pages) == ["Józef 1"] * 4 + ["1 2", "12"]
    assert "'józef  1' is 'Józef 1'" in str(summary)


@pytest.mark.parametrize(
    "rows", ["train/a.png,X\ntest/b.png,Y", "a,X\nb,Y", "/old/set/train/a.png,X\n/old/set/test/b.png,Y"]
)
def test_a_label_file_that_train_and_test_share_is_clean(tmp_path, rows):
    (labels := collection(tmp_path, "train/a.png", "test/b.png") / "labels.csv").write_text(
        f"file,writer\n{rows}"
    )
    assert [read_collection(tmp_path / split, labels)[0].writer for split in ("train", "test")] == ["X", "Y"]


def test_a_workbook_is_read_as_it_was_typed(tmp_path):
    rows = [
        ["My catalogue"],
        [],
        ["File", "Scribe", "year", "seen", "height"],
        [999, "NA", 1410.0, datetime.datetime(2020, 3, 1), 21.5],
        ["b.png", None, "#N/A", None, 0.1 + 0.2, None, "a remark beside the table"],
    ]
    book = workbook(path := tmp_path / "labels.xlsx", notes=[["about", "this"]], pages=rows)
    book["pages"]["A4"].number_format, book["pages"]["E4"].number_format = "0000", "0.00"
    book["pages"].merge_cells("B4:B5")
    book.save(path)
    assert read_labels(path) == {
        "0999": Label("NA", {"year": "1410", "seen": "2020-03-01", "height": "21.50"}),
        "b.png": Label("NA", {"year": "", "seen": "", "height": "0.3"}),
    }
    assert writers_of(read_collection(collection(tmp_path, "0999.png", "b.png"))) == ["NA", "NA"]


def test_two_sheets_and_two_label_files_are_not_chosen_between(tmp_path):
    rows = [["file", "writer"], ["a.png", "X"]]
    workbook(collection(tmp_path, "a.png") / "labels.xlsx", old=rows, new=rows)
    with pytest.raises(ValueError, match="the sheets 'old' and 'new'"):
        read_collection(tmp_path)
    workbook(tmp_path / "labels.xlsx", only=rows)
    (tmp_path / "labels.csv").write_text("file,writer\na.png,X\n")
    assert writers_of(read_collection(tmp_path)) == ["X"]
    (tmp_path / "labels.csv").write_text("file,writer\na.png,Y\n")
    with pytest.raises(ValueError, match=r"differ, labels\.csv and labels\.xlsx"):
        read_collection(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [("labels.xlsx", "cannot be read as a workbook"), ("labels.ods", "save the sheet as")]
)
def test_a_workbook_that_cannot_be_read_is_named(tmp_path, name, cause):
    (collection(tmp_path, "a.png") / name).write_bytes(b"PK\3\4")
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read_collection(tmp_path)
