"""Programs of several modules, through the command line."""

import pytest

from support import write

PIPELINE = {
    "lib/images.rf": 'val Tools = "lab/tools:1.2" // pinned\n',
    "lib/reads.rf": """
/* Helpers for paired reads. */

val dirs = make("$/dirs")
val regexp = make("$/regexp")

// Layout says how a sample was sequenced.
type Layout #Single(file) | #Paired((file, file))
type Sample {name string, layout Layout}

func layout(d dir) Layout = switch dirs.Files(d) {
case [r]:
	#Single(r)
// R1 sorts first.
case [r1, r2]: #Paired((r1, r2))
case _:
	panic("expected one or two files")
}

func Samples(run dir) [Sample] = [
	{name: regexp.Replace(id, `_S\\d+$`, ""), layout: layout(d)} |
		(id, d) <- dirs.Groups(run, `^(.+)_R[12]\\.fq$`), // one dir a sample
		if !regexp.Match(id, "^Undetermined")]
""",
    "tools/count.rf": """
param (
	// threads is how many cores to use.
	threads int
	// extra holds more flags for grep.
	extra = ""
)

val images = make("./../lib/images.rf")
val reads = make("./../lib/reads.rf")

// Count counts a sample's reads.
@requires(cpu := threads, mem := 1*GiB)
func Count(sample reads.Sample) (out file) = {
	inputs := switch sample.layout {
		case #Single(r): [r]
		case #Paired((r1, r2)): [
			r1, // forward
			r2,
		]
	}
	exec(image := images.Tools, cpu := threads,
		mem := threads*64*MiB) (out file) {"
		n=$(cat {{inputs}} | grep -c {{extra}} '^@')
		echo "${PREFIX:-{{sample.name}}} $n" | awk '{print $1 "=" $2}' > {{out}}
	"}
}
""",
    "main.rf": """
param (
	// run is the folder of FASTQ files.
	run string
	threads = 1
	report, /* Unused. */ verbose bool
)

val (
	reads, files) = (make("./lib/reads.rf"), make("$/files"))
val counter module{Count func(reads.Sample) file} = make(
	"./tools/count.rf",
	threads,
	extra := "-i" +
		" -a",
)

@requires(cpu := 1)
val Main = {
	counts := [counter.Count(s) | s <- reads.Samples(dir(run))]
	val (table, logs) = exec(image := "ubuntu") (table file, logs dir) {"
		cat {{counts}} > {{table}}
	"}
	if !report {
		files.Create("")
	} else if len(logs) == 0 {
		table
	} else {
		error(3, "unexpected logs")
	}
}
""",
    "run/liver_S1_R1.fq": "@a\nAC\n@b\nGT\n",
    "run/liver_S1_R2.fq": "@a\nTT\n",
    "run/gut_S2_R1.fq": "@c\nAA\n",
    "run/Undetermined_R1.fq": "@d\nNN\n",
}


def test_a_pipeline_as_a_lab_writes_it(cli):
    write(PIPELINE)
    flags = ["-run", "run/", "-report", "-verbose=0"]
    assert cli("check", "-w", "main.rf").status == 0
    printed = cli.ok("run", "--runtime", "host", "-o", "-", "main.rf", *flags)
    assert printed.split() == ["gut=1", "liver=3"]


@pytest.mark.parametrize(
    ("library", "args", "printed"),
    [
        ("param xs [int]\nX := xs", "xs := []", "[]"),
        ("param mode #A | #B\nX := mode", "mode := #A", "#A"),
        ("param r {a int}\nX := r", "r := {a: 1, b: 2}", "{a: 1}"),
        ("param a, b int\nX := a - b", "val (a, b) = delay((3, 1))", "2"),
        ('param n int = panic("unused")\nX := n', "n := 1", "1"),
        ("param f = 1.0 / 3.0\nX := f * 3.0 == 1.0", "", "true"),
    ],
)
def test_arguments_of_make(cli, library, args, printed):
    write({"lib.rf": library, "main.rf": f'Main := make("./lib.rf", {args}).X'})
    assert cli.ok("run", "main.rf") == printed


@pytest.mark.parametrize(
    ("text", "flags", "printed"),
    [
        ("param a = delay(1)\nparam b = a + 1\nparam c = b + 1\nMain := c", ["-a", "5"], "7"),
        ("param f = 1.0 / 3.0\nMain := f == 1.0 / 3.0", [], "true"),
        ("param f float\nMain := f == 0.12345678901", ["-f", "0.12345678901"], "true"),
        ("param f float\nMain := f", ["--f=0x1.8p1"], "3"),
        ('param f = file("absent")\nunused := dir("absent")\nMain := 1', [], "1"),
    ],
)
def test_params_of_the_main_module(cli, text, flags, printed):
    write({"main.rf": text})
    assert cli.ok("run", "main.rf", *flags) == printed


@pytest.mark.parametrize(
    ("library", "args", "message"),
    [
        ("param r {a, b int}", "r := {a: 1}", "`.b` is missing"),
        ('m := make("./main.rf")', "", "main.rf -> lib.rf -> main.rf"),
        ("X := y", "", "lib.rf:1:6: error: `y` is not defined"),
    ],
)
def test_faulty_imports(cli, library, args, message):
    write({"lib.rf": library, "main.rf": f'Main := make("./lib.rf", {args})'})
    assert message in cli.fails("check", "main.rf")


def test_an_error_at_the_end_of_many_imports_is_shown(cli):
    write({f"m{i}.rf": f'M := make("./m{i + 1}.rf")' for i in range(30)} | {"m30.rf": "X := y"})
    headings = [line for line in cli.fails("check", "m0.rf").splitlines() if "error:" in line]
    assert headings == [
        "m0.rf:1:11: error: ./m1.rf has errors",
        "m30.rf:1:6: error: `y` is not defined",
    ]


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_line_endings_do_not_matter(cli, newline):
    lines = [
        "// A comment.",
        'val Main = exec(image := "host") (o file) {"',
        "echo a > {{o}}",
        '"}',
    ]
    write({"m.rf": "\ufeff" + newline.join(lines)})
    assert cli.ok("run", "m.rf", "-o", "-") == "a"
