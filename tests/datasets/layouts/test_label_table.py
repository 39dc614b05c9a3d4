import json

import pytest
from cases import CASES, SHAPES, photo, put, read, shape, summary

from shuffleformer import UserError


def write(root, text, name="labels.csv", count=8):
    for i in range(count):
        put(root / "pictures" / f"{i:03}.jpg", photo(i))
    put(root / name, text if isinstance(text, bytes) else text.encode())
    return root


def lines(header, row, end="\n"):
    cells = ({"n": i, "id": f"{i:03}", "label": shape(i), "box": 1 - i % 2, "disc": i % 2} for i in range(8))
    return end.join([*header, *(row.format(**one) for one in cells)]) + end


def labels_of(found):
    """By the number of each photo."""
    labels = {}
    for split in (found.train, found.val):
        for i, path in enumerate(split.images):
            ids = split.targets[i] if found.task == "multilabel" else [split.targets.ids[i]]
            labels[int(path[-7:-4])] = [found.classes[number] for number in ids]
    return [labels[number] for number in sorted(labels)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", lines(["id,label"], "{id},{label}")),
        ("labels.csv", lines(["\ufeffDatei;Klasse;;"], "{id}.jpg;{label};;", "\r\n")),
        ("labels.csv", lines(["sep=;", "My photos;;", ";;", "Label;File Name"], '"{label} ";"{id}.JPG"', "\r")),
        ("labels.csv", lines([",image,class"], "{n},C:\\work\\shots\\{id}.png,{label}")),
        ("labels.csv", lines(["id,class_id,class_name"], "{n}.0,{disc},{label}")),
        ("labels.csv", lines(["file,box,disc"], "pictures/{id}.jpg,{box}.0,{disc}.0")),
        ("labels.csv", lines(["file,box,disc,Remarks"], "{id}.jpg,{box},{disc},seen") + "Total,4,4,"),
        ("export.csv", lines(["annotator,choice,id,image"], "1,{label},{n}9,/data/upload/1/0a1b2c3d-{id}.jpg")),
        ("truth.tsv", lines([], "{id}.jpg\t{label}")),
        ("list.txt", lines([], "./pictures/{id}.jpg {label}")),
        ("pictures/metadata.jsonl", lines([], '{{"file_name": "{id}.jpg", "label": "{label}"}}')),
    ],
)
def test_a_table_as_people_save_it(tmp_path, name, text):
    found = read(write(tmp_path, text, name))
    assert (found.task, labels_of(found)) == ("classify", [[shape(i)] for i in range(8)])


SETS = [["a"], ["b"], ["a", "b"], ["c"], ["a", "c"], ["b", "c"], ["a", "b", "c"], []]


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("label", "|".join),
        ("label", lambda labels: f'"{", ".join(labels)}"'),
        ("label", lambda labels: f'"{labels}"'),
        ("a,b,c", lambda labels: ",".join(str(int(name in labels)) for name in "abc")),
    ],
)
def test_several_labels_make_a_multilabel_task(tmp_path, header, cell):
    text = "\n".join([f"file,{header}", *(f"{i:03}.jpg,{cell(labels)}" for i, labels in enumerate(SETS))])
    found = read(write(tmp_path, text))
    assert (found.task, labels_of(found)) == ("multilabel", SETS)
    assert read(tmp_path, task="multilabel").fingerprint() == found.fingerprint()


def test_a_row_for_each_label_and_json_lists(tmp_path):
    rows = [f"{i:03},{label}" for i, labels in enumerate(SETS) for label in labels or [""]]
    assert labels_of(read(write(tmp_path / "a", "\n".join(["id,label", *rows])))) == SETS
    text = "\n".join(json.dumps({"file_name": f"{i:03}.jpg", "labels": labels}) for i, labels in enumerate(SETS))
    assert labels_of(read(write(tmp_path / "b", text, "pictures/metadata.jsonl"))) == SETS


def test_a_name_of_two_words_is_one_class(tmp_path):
    text = lines(["file,label"], "{id}.jpg,{label}").replace("box", "hot dog").replace("disc", "dog")
    assert read(write(tmp_path, text)).classes == ["dog", "hot dog"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(["file,colour,form"], "{id}.jpg,red{box},{label}"), r"(?s)colour, form\?.*--label-column"),
        (lines(["file,label"], "{id}.jpg,{label}") + "000.jpg,disc", "as box on line 2 and as disc on line 10"),
        (lines(["file,label"], "{id}.jpg,{label}").replace("6.jpg,box", "6.jpg,Box"), "'Box' on line 8"),
        (lines(["file,label"], "{id}.jpg,{label}").replace("6.jpg,box", "6.jpg,box disc"), "one label or several"),
        (lines(["file,label"], "{id}.jpg,{label}").replace("6.jpg,box", "6.jpg,box,disc"), "Line 8 .* has 3 cells"),
        (lines(["file,label"], "{id}.jpg,{label}é").encode("cp1252"), "not UTF-8 text, as line 2"),
        (lines(["file,label"], "{id}.jpg,{label}").encode("utf-16"), "not UTF-8"),
        (lines(["file,a,b"], "{id}.jpg,{box},{disc}").replace("2.jpg,1", "2.jpg,#REF!"), "holds the labels: a, b"),
        (lines(["file,label,source"], "{id}.jpg,,{label}"), "'label' of .* is empty"),
        (
            lines(["file,label,use"], "{id}.jpg,{label},train")
            .replace("train\n006", "tset\n006")
            .replace("train\n003", "test\n003"),
            "Which split",
        ),
        ("file,label\n", "has no rows"),
        (lines(["file,label"], "{id}.jpg,{n}.5"), "a measurement"),
        (lines(["file,text"], "{id}.jpg,Photo number {n}"), "names the photos, but"),
        (lines(["file,label,split"], "{id}.jpg,{label},{box}"), "(?s)Which split is that.*--no-find-split"),
        (lines(["filename,class,boxes"], "{id}.jpg,{label},1 1 9 9"), "boxes or outlines"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, text))


def test_the_table_and_its_columns_can_be_named(tmp_path):
    write(tmp_path / "data", lines(["x,colour,form,a,b"], "{id},red,{label},{box},1"), "../mine.csv")
    given = {"labels": tmp_path / "mine.csv", "file_column": "x"}
    assert read(tmp_path / "data", **given, label_column="form").classes == SHAPES
    assert read(tmp_path / "data", **given, label_column=3).classes == SHAPES
    assert read(tmp_path / "data", **given, label_column="a,b").task == "multilabel"
    with pytest.raises(UserError, match="Did you mean 'form'"):
        read(tmp_path / "data", **given, label_column="forms")


def test_what_has_no_partner_is_counted_and_named(tmp_path, capsys):
    read(write(tmp_path, lines(["file,label"], "{id}.jpg,{label}") + "gone.jpg,box\n008.jpg,", count=10))
    said = capsys.readouterr().err
    assert "1 rows whose file was not found: 'gone.jpg' (line 10 of labels.csv)" in said
    assert f"2 photos that have no label: {tmp_path}/pictures/008.jpg" in said


def test_a_column_can_give_the_splits(tmp_path):
    rows = [f"{i:03}.jpg,{shape(i)},{['train', 'train', 'Valid', 'test'][i // 2]}" for i in range(8)]
    assert summary(read(write(tmp_path, "\n".join(["file,label,split", *rows])))) == ("classify", SHAPES, 4, 2)


def test_the_table_decides_unless_it_only_repeats_the_folders(tmp_path):
    for i in range(8):
        put(tmp_path / ["monday", "tuesday"][i // 4] / f"{i:03}.jpg", photo(i))
    folders = read(tmp_path)
    put(tmp_path / "credits.csv", lines(["file,photographer"], "{id}.jpg,{label}").encode())
    with pytest.raises(UserError, match=r"(?s)Is 'photographer' in .* the label.*--layout class-folders"):
        read(tmp_path)
    put(tmp_path / "labels.csv", ["file,label", *(f"{i:03}.jpg,{i // 4}" for i in range(8))])
    assert (read(tmp_path).classes, read(tmp_path).fingerprint()) == (folders.classes, folders.fingerprint())
    put(tmp_path / "labels.csv", lines(["file,label"], "{id}.jpg,{label}").encode())
    assert read(tmp_path).classes == SHAPES
    assert read(tmp_path, layout="class-folders").classes == folders.classes


def test_a_missing_file_is_not_taken_from_another_split(tmp_path):
    CASES["hub_metadata"](tmp_path)
    put(tmp_path / "validation/metadata.csv", ["file_name,label", "12.jpg,box", "13.jpg,disc", "0.jpg,box"])
    assert summary(read(tmp_path)) == ("classify", SHAPES, 12, 2)


def test_spaces_part_labels_only_on_request(tmp_path):
    write(tmp_path, "\n".join(["file,tags", *(f"{i:03}.jpg,{' '.join(labels)}" for i, labels in enumerate(SETS))]))
    with pytest.raises(UserError, match=r"(?s)one label or several.*--task multilabel"):
        read(tmp_path)
    assert labels_of(read(tmp_path, task="multilabel")) == SETS
    cards = [f"{rank} of {suit}" for rank in ("ace", "king", "two") for suit in ("clubs", "hearts", "spades")]
    write(tmp_path, "\n".join(["file,labels", *(f"{i:03}.jpg,{cards[i // 2]}" for i in range(18))]), count=18)
    assert summary(read(tmp_path))[:2] == ("classify", cards)


@pytest.mark.parametrize(
    "name", ["sum", "total", "tag", "target", "fold", "note", "NA", "-", "width", "valid", "orchid"]
)
def test_a_class_may_have_any_name(tmp_path, name):
    expected = [[name if i % 2 else "box"] for i in range(8)]
    assert labels_of(read(write(tmp_path, lines(["label,file"], "{label},{id}.jpg").replace("disc", name)))) == expected
    assert labels_of(read(write(tmp_path, lines([f"file,box,{name}"], "{id}.jpg,{box},{disc}")))) == expected


def test_a_row_of_zeros_is_an_example_of_none(tmp_path):
    found = read(write(tmp_path, lines(["file,box,disc"], "{id}.jpg,{box},{disc}") + "008.jpg,0,0", count=9))
    assert (found.task, labels_of(found)[-2:]) == ("multilabel", [["disc"], []])


@pytest.mark.parametrize("form", ["csv", "json"])
def test_label_studios_local_files_and_annotators(tmp_path, capsys, form):
    answers = [(i, who, shape(i + (i < 2 and who == 2))) for i in range(12) for who in (1, 2)]
    links = [f"/data/local-files/?d=pictures%5C{i:03}.jpg" for i in range(12)]
    rows = ["annotator,choice,id,image", *(f"{who},{label},{11 - i},{links[i]}" for i, who, label in answers)]
    tasks = [{"id": 11 - i, "data": {"image": links[i]}, "annotations": [{"was_cancelled": True}]} for i in range(12)]
    for i, who, label in answers:
        result = {"type": "choices", "from_name": "kind", "value": {"choices": [label]}}
        tasks[i]["annotations"].append({"completed_by": who, "result": [result]})
    found = read(write(tmp_path, "\n".join(rows) if form == "csv" else json.dumps(tasks), f"export.{form}", 12))
    assert (found.task, labels_of(found)) == ("classify", [[shape(i)] for i in range(2, 12)])
    assert "2 photos whose annotators' labels conflict" in capsys.readouterr().err


def test_many_photos_without_a_label_stop_the_run(tmp_path):
    write(tmp_path, lines(["file,label"], "{id}.jpg,{label}"), count=12)
    with pytest.raises(UserError, match=r"(?s)4 photos that have no label.*--allow-unused"):
        read(tmp_path)
    assert len(labels_of(read(tmp_path, allow_unused=True))) == 8
    put(tmp_path / "test.csv", ["file", *(f"{i:03}.jpg" for i in range(8, 12))])
    assert len(labels_of(read(tmp_path))) == 8


@pytest.mark.parametrize(("zero", "one"), [("\uff10", "\uff11"), ("0.0E+00", "1E+00"), ('"0,0"', '"1,00"')])
def test_a_number_is_one_class_however_it_is_written(tmp_path, zero, one):
    text = (
        lines(["file,label"], "{id}.jpg,{disc}").replace("6.jpg,0", f"6.jpg,{zero}").replace("7.jpg,1", f"7.jpg,{one}")
    )
    assert labels_of(read(write(tmp_path, text))) == [[str(i % 2)] for i in range(8)]


def test_a_gap_among_numbers_is_no_class(tmp_path):
    found = read(write(tmp_path, lines(["file,label"], "{id}.jpg,{disc}.0") + "008.jpg,NA", count=9))
    assert labels_of(found) == [[str(i % 2)] for i in range(8)]
