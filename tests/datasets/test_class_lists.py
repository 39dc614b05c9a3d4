import pytest

from shuffleformer import UserError
from shuffleformer.datasets.tables.class_lists import read_class_list


@pytest.mark.parametrize(
    "text",
    [
        "sky\ntraffic light\n",
        "\ufeffsky \r\n\r\ntraffic light\r\n\r\n",
        "# classes\n0 sky\n1\ttraffic light",
        '0,"sky"\n1,"traffic light"\n,',
        "0: sky\n1: traffic light",
    ],
)
def test_class_names_as_people_type_them(tmp_path, text):
    (tmp_path / "a").write_bytes(text.encode())
    assert read_class_list(tmp_path / "a").names == ["sky", "traffic light"]


@pytest.mark.parametrize(
    "text",
    [
        "sky 1 2 3\nlane 2 10 20 255",
        "name,r,g,b\r\nsky, 1, 2, 3\r\nlane 2, 10, 20, 255\r\n",
        "1 2 3\tsky\n10 20 255\tlane 2",
        "# label:color_rgb:parts:actions\nsky:1,2,3::\nlane 2:10,20,255::",
        "sky:1,2,3:head,foot:\nlane 2:10,20,255::walking",
        "sky;#010203\nlane 2;#0A14FF",
        "0 sky (1, 2, 3)\n1 lane 2 (10, 20, 255)",
        "name r g b\nsky 1 2 3\nlane 2 10 20 255",
        "name,b,g,r\nsky,3,2,1\nlane 2,255,20,10",
        "sep=;\nRed;Green;Blue;A;Class;ID\n1.0;2.0;3.0;255;sky;0\n10;20;255;255;lane 2;1",
        '"sky","1","2","3"\n"lane 2","10","20","255"',
    ],
)
def test_colour_tables_as_tools_write_them(tmp_path, text):
    (tmp_path / "a").write_bytes(text.encode())
    assert read_class_list(tmp_path / "a")[1:] == (["sky", "lane 2"], [(1, 2, 3), (10, 20, 255)], None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sky\nsky", "twice"),
        (b"sky, road", "one per line"),
        ("ciel\nforêt".encode("latin-1"), "UTF-8"),
        (b"name,r,g,b\na,1E+0,2,3\nb,4E+0,5,6", "not a whole number"),
        (b"Pixel Value,Class\n(px),\n0,sky\n1,road", "not a whole number"),
        (b"id,name\n0,\n1,", "two or more classes"),
        (b"a 1 2 3\nb 1 2", "'b 1 2'"),
        (b"a 1 2 3\nb 1 2 300", "'b' goes beyond 255"),
        (b"a 1 2 3\nb 1 2 3", "twice"),
        (b"a,1,2,3,255\nb,4,5,6,255", "more numbers"),
        (b"name,b,g,r\na,1,2,3\nb,4,5", "does not fit its header"),
    ],
)
def test_an_ambiguous_list_is_refused(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_class_list(tmp_path / "a")
