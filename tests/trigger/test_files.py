import h5py
import numpy as np
import pytest

from jaxphy import trigger

DETECTOR = trigger.Detector(np.eye(3) * 100, dark_rate=1e6)


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8", name="file.txt"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "3 10.5\n1 -2\n",
        "\ufeff3 10.5\r\n1 -2",
        "3 10.5\r1 -2\r",
        "  3\t10.5 \n\n1\t-2\t\n\n",
        "id,time\n3,10.5\n1, -2\n,\n",
        '"PMT";"Time (ns)"\n"3";"10.5"\n"1";"-2"\n',
        "# run 7, 20 °C\n3 10.5  # first\n+1 -2.\n",
        "Hits of the night\n\nsensor t\n3.0e0 1.05E+01\n1.0 -2\n",
        "PMT id  hit time (ns)\n3 10.5\n1 −2\n",
        "id\t\ttime\n3\t\t10.5\n\t1\t-2\n",
        "\tid\tcharge\ttime\tflag\n0\t3\t\t10.5\t7\n\t1\t4\t-2\t7\n",
        "hit_id,pmt_id,time_ns\n1,3,10.5\n2,1,-2\n",
        "id,PMT,hitTime\n,,nsec\n1,3,10.5\n2,1,-2\n",
        "% made by hand\ndigi_hit_time,digi_hit_pmt,digi_hit_charge\n10.5,3,1\n-2,1,1\n",
        "time_ns pmt_id\n10.5 3\n-2 1\n",
        ",hit_pmt,charge,hit_time\n0,3,1.2,10.5\n1,1,,-2\n",
        "PMT id\ttime [ns]\tnote\n3\t10.5\tfine\n1\t-2\t\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_hits_read_the_same_however_they_were_saved(write, text, encoding):
    pmt, time = trigger.read_hits(write(text, encoding), DETECTOR)
    assert (pmt.tolist(), time.tolist()) == ([2, 0], [10.5, -2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pmt,charge\n3,1\n", "taken as id, time"),
        ("event,pmt,t\n0,3,1\n", "all rows are one event"),
    ],
)
def test_a_header_that_is_not_followed_gets_a_warning(write, text, message):
    with pytest.warns(UserWarning, match=f"line 1: .*{message}"):
        assert trigger.read_hits(write(text), DETECTOR)[0].tolist() == [2]


def test_parameters_by_name_are_checked_too():
    with pytest.raises(ValueError, match="did you mean coalesce_time"):
        trigger.Parameters({"coalesce_tme": 5})
    with pytest.raises(ValueError, match="correct_mode must be in"):
        trigger.Parameters({"correct_mode": 11})


def test_whole_times_stay_exact_and_an_empty_file_has_no_hits(write):
    _, time = trigger.read_hits(write("1 1700000000000000001\n1 1.5e3\n"), DETECTOR)
    assert time.tolist() == [1700000000000000001, 1500]
    assert trigger.read_hits(write("# none\n"), DETECTOR)[0].size == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 5\n\n4 5\n", "line 3: unknown PMT 4"),
        ("0 5\n", "line 1: unknown PMT 0; in a text file the ids are 1..3"),
        ("1 5\n2 nan\n", "line 2: time must be a finite number"),
        ("1 -inf\n", "line 1: time must be a finite"),
        ("1 1e999\n", "line 1: time must be a finite"),
        ("nan nan\n", "line 1: id must be a finite"),
        ("1 1_000\n", "line 1: time must be a finite"),
        ("1;10,5\n", "line 1: time must be a finite number, with a point"),
        ("1 10,5\n", "line 1: id must be a finite"),
        ("1.5 3\n", "line 1: id must be a whole number"),
        ("1 5\n2\n", "line 2: expected the fields id, time, but found 1"),
        ("1 5 0.3\n", "line 1: .* others need a header that names id, time"),
        ("1 5\nend of file\n", "line 2"),
        ("These here are\nnot hits at all\n", "line 2: expected numbers"),
        ("id charge time flag\n1 5 0\n", "line 2: expected the fields"),
        ("id time us\n1 5\n", "line 1: time must be in ns"),
        *[
            (f"pmt,{title}\n1,5\n", "line 1: time must be in ns")
            for title in (
                "time (μs)",
                "time (µs)",
                "time [sec]",
                "time (s)",
                "t_s",
                "time/us",
                "TimeUs",
                "t_seconds",
            )
        ],
        ("pmt,time\n,us\n1,5\n", "line 2: the numbers must be in ns, not us"),
        ("pmt,t,time\n1,5,6\n", "line 1: both t and time could be the time"),
        ("pmt,time\nNA,NA\n1,5\n", "line 2: expected numbers below the header"),
        ("id time_us\n1 5\n", "line 1: time must be in ns"),
        ("time sensor_name\n5 1\n", "line 1: cannot tell the columns apart"),
        ("1 1700000000000000001\n1 0.5\n", "line 1: the time .* is beyond"),
        ("1 5\0\0\0", "not a text file"),
    ],
)
def test_bad_hits_are_refused_with_their_file_and_line(write, text, message):
    with pytest.raises(ValueError, match=f"file.txt.*{message}"):
        trigger.read_hits(write(text), DETECTOR)


def test_pmts_are_put_in_the_order_of_their_ids(write):
    pmts, tank = write("2 0 0 50\n1 30 0 7\n"), write("L R r\n100 30 25.4\n", name="tank")
    detector = trigger.read_detector(pmts, tank, dark_rate=5)
    assert detector.positions.tolist() == [[30, 0, 7], [0, 0, 50]]
    assert (detector.height, detector.radius, detector.dark_rate) == (100, 30, 5)
    with pytest.warns(UserWarning, match="far from the surface"):
        trigger.read_detector(pmts, write("1000 300", name="tank"), dark_rate=5)


@pytest.mark.parametrize(
    ("pmts", "tank", "message"),
    [
        ("1 0 0 0\n1 0 0 1\n", "9 9", "line 2: PMT 1 is listed twice"),
        ("0 0 0 0\n1 0 0 1\n", "9 9", "line 1: the ids of 2 PMTs must be 1..2, got 0"),
        ("id x y z\n", "9 9", "no rows"),
        ("1 0 0 0\n", "9 -9", "line 1: radius must be in"),
        ("1 0 0 0\n", "9 9\n9 9", "line 2: expected only one line"),
    ],
)
def test_a_bad_geometry_is_refused(write, pmts, tank, message):
    with pytest.raises(ValueError, match=message):
        trigger.read_detector(write(pmts), write(tank, name="tank"), dark_rate=5)


def test_parameters_become_upstreams_settings(write):
    text = """name,value
        # the framework's names, and the stand-alone file's
        distance_between_vertices = 250.
        wall_like_distance: 2
        wall_like_threshold_number_of_pmts,14
        "trigger_gate_up";"800.0"
        correct_mode\t10
        select_based_on_cone 0
        num_blocks_y 1
        nhits_window 400
    """
    parameters = trigger.read_parameters(write(text))
    rules, settings = parameters.rules, parameters.nhits_settings(DETECTOR)
    assert (parameters.spacing, parameters.wall_margin, parameters.dark_rate) == (250, 500, None)
    assert (rules.threshold, rules.wall_threshold, rules.gate_up) == (18, 14, 800)
    assert (rules.order, parameters.method.select) == ("maximum_first", False)
    assert (settings.threshold, settings.window, settings.posttrigger) == (26, 400, 800)
    assert (
        trigger.read_parameters(write("nhits_threshold_min 9")).nhits_settings(DETECTOR).threshold
        == 9
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "\ncoalese_time 5",
            "line 2: unknown parameter 'coalese_time'; did you mean coalesce_time",
        ),
        ("dark_rate", "line 1: dark_rate must be a finite number"),
        ("dark_rate 8,4", "line 1: dark_rate must be a finite number, with a point"),
        ("dark_rate 1\ndark_rate 2", "line 2: dark_rate 2 contradicts dark_rate 1 on line 1"),
        ("nhits_window 1\ntrigger_search_window 2", "line 2: .* contradicts nhits_window"),
        ("correct_mode 8.5", "line 1: correct_mode must be an integer in 0..10"),
        ("distance_between_vertices 51", "line 1: .* must be a number in 52"),
    ],
)
def test_bad_parameters_are_refused_with_their_line(write, text, message):
    with pytest.raises(ValueError, match=f"file.txt, {message}"):
        trigger.read_parameters(write(text))


def watchmal_events(path, **changes):
    datasets = {"hit_pmt": [0, 2, 1], "hit_time": np.float32([1.5, 2, 3])}
    with h5py.File(path, "w") as file:
        file.update(datasets | {"event_hits_index": [0, 2, 2]} | changes)
    return path


def test_watchmal_numbers_pmts_from_0_and_has_no_closing_index(tmp_path):
    path = watchmal_events(tmp_path / "events")
    events = [[x.tolist() for x in trigger.read_hits(path, DETECTOR, event)] for event in range(3)]
    assert events == [[[0, 2], [1.5, 2]], [[], []], [[1], [3]]]
    with pytest.raises(ValueError, match="has 3 events"):
        trigger.read_hits(path, DETECTOR)

    np.savez(tmp_path / "geo.npz", tube_no=[2, 1], position=[[0, 0, 50], [30, 0, 7]])
    detector = trigger.read_detector(tmp_path / "geo.npz", dark_rate=0)
    assert detector.positions.tolist() == [[30, 0, 7], [0, 0, 50]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hit_pmt": [0, 0, 3]}, r"event 2: hit_pmt\[2\] = 3 is an unknown PMT"),
        ({"hit_time": [0, 0, np.inf]}, r"event 2: hit_time\[2\] = inf"),
        ({"hit_time": np.uint64([0, 0, 2**63])}, "event 2: .* is not a finite time"),
        ({"hit_time": [0.0]}, "3 hit_pmt but 1 hit_time"),
        ({"event_hits_index": [0, 1, 4]}, "must rise from 0"),
        ({"hit_pmt": [0.5, 1, 2]}, "integers called hit_pmt"),
    ],
)
def test_bad_watchmal_events_are_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        trigger.read_hits(watchmal_events(tmp_path / "events", **changes), DETECTOR, 2)
