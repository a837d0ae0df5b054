import pytest

from jaxphy import nr


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ({"mapping_type": "C"}, "'A', 'B'"),
        ({"num_symbols": 3}, "at least 4 symbols"),
        ({"mapping_type": "B", "num_symbols": 4, "length": 2}, "at least 5 symbols"),
        ({"length": 2, "additional_position": 2}, "additional_position 0 or 1"),
        ({"additional_position": 3, "type_a_position": 3}, "needs type_a_position 2"),
        ({"num_symbols": 4, "length": 2, "type_a_position": 3}, "needs type_a_position 2"),
        ({"start_symbol": 3, "num_symbols": 8}, "before start_symbol"),
        ({"mapping_type": "B", "start_symbol": 5, "num_symbols": 10}, "at most 14"),
        ({"type_a_position": 4}, r"type_a_position must be in 2\.\.3"),
        ({"length": 1.0}, "length must be an integer"),
    ],
)
def test_an_invalid_combination_is_refused_with_its_rule(arguments, rule):
    with pytest.raises(ValueError, match=rule):
        nr.dmrs_symbols(**arguments)


@pytest.mark.parametrize(
    ("mapping_type", "length", "additional_position", "last_by_duration"),
    [
        # The last position for durations 4 to 14, from TS 38.211 Tables 6.4.1.1.3-3 and -4.
        ("A", 1, 1, [2, 2, 2, 2, 7, 7, 9, 9, 9, 11, 11]),
        ("A", 1, 3, [2, 2, 2, 2, 7, 7, 9, 9, 11, 11, 11]),
        ("B", 1, 2, [0, 4, 4, 4, 6, 6, 8, 8, 10, 10, 10]),
        ("B", 1, 3, [0, 4, 4, 4, 6, 6, 9, 9, 9, 9, 9]),
        ("A", 2, 1, [2, 2, 2, 2, 2, 2, 8, 8, 8, 10, 10]),
        ("B", 2, 1, [None, 0, 0, 0, 5, 5, 7, 7, 9, 9, 9]),
    ],
)
def test_positions_follow_the_duration(mapping_type, length, additional_position, last_by_duration):
    for duration, last in enumerate(last_by_duration, 4):
        if last is not None:
            symbols = nr.dmrs_symbols(mapping_type, 0, duration, length, additional_position)
            assert symbols[-length] == last
