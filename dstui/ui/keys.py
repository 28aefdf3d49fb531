"""This table has every key of the main screen. The bindings, the help and the command palette are made from it."""

from dstui.common.frozen import frozen


@frozen
class Key:
    keys: str
    action: str  # empty for one that a pane binds itself
    does: str
    footer: str = ""
    label: str = ""


KEYS = {
    "The job": (
        Key("q,ctrl+c", "quit", "Leave; the job runs on", "Leave"),
        Key("question_mark,f1", "help", "Show the keys", "Help", "?"),
        Key("c,y", "copy", "Copy the chosen fix", "Copy fix"),
        Key("r", "rerun", "Run the job again with a fix", "Rerun"),
        Key("u", "resume", "Resume from the last whole checkpoint, after asking", "Resume"),
        Key("d", "diagnosis", "Open or close the diagnosis", "Diagnosis"),
        Key("C", "curves", "Give the curves of every series the whole screen", "Curves"),
        Key("s", "stop", "Stop the job or cancel its resume, after asking", "Stop"),
        Key("p", "stacks", "Show every rank's Python stack", "Stacks"),
        Key("P", "profile", "Sample every rank, and say where the time goes", "Profile"),
        Key("H", "hosts", "Open one host of a job on several", "Hosts"),
        Key("w", "report('md')", "Write a report as Markdown", "Report"),
        Key("W", "report('html')", "Write a report as an HTML page"),
        Key("1,2,3,4,5,6,7,8,9", "", "Choose that fix", label="1-9"),
        Key("enter", "", "Go to the chosen evidence's line and time", label="Enter"),
    ),
    "The log": (
        Key("slash", "search", "Search; a capital letter makes case count", "Search", "/"),
        Key("n", "find(True)", "Next match"),
        Key("N", "find(False)", "Previous match"),
        Key("e", "error(True)", "Next error"),
        Key("E", "error(False)", "Previous error"),
        Key("x", "failure", "Go to the failure"),
        Key("f", "follow", "Follow the end, or pause", "Follow"),
        Key("o", "file", "Choose one file, or all merged by time"),
        Key("R", "rank", "Show one rank's lines"),
        Key("v", "level", "Show all, warnings and errors, or errors"),
        Key("z", "fold", "Fold or unfold identical tracebacks"),
        Key("up,down", "", "Scroll by rows; the wheel does too", label="↑ ↓ j k"),
        Key("pageup,pagedown", "", "By pages; Ctrl-U and Ctrl-D by halves", label="PgUp PgDn"),
        Key("home,end", "", "To the start or the end; Home and End too", label="g G"),
    ),
    "Time": (
        Key("left,h", "shift(-1)", "Move the time cursor back", label="← h"),
        Key("right,l", "shift(1)", "Move the time cursor on", label="→ l"),
        Key("left_square_bracket", "moment(False)", "To the event before", label="["),
        Key("right_square_bracket", "moment(True)", "To the event after", label="]"),
        Key("m", "moments", "List the events", "Timeline"),
        Key("escape", "reset", "Back to now; clear the search and the filters; leave a zoom", label="Esc"),
    ),
    "The screen": (
        Key("Z", "zoom", "Give the log or the diagnosis the whole screen"),
        Key("t", "next_theme", "Next theme; the choice is remembered"),
        Key("tab", "", "Next pane", label="Tab"),
        Key("colon", "command_palette", "Find a command by its name; Ctrl-P too", label=":"),
    ),
}
ALL_KEYS = [key for keys in KEYS.values() for key in keys]
CURVE_KEYS = (
    Key("escape", "back", "Leave an enlarged chart, clear the filter, or go back", "Back", "Esc"),
    Key("slash", "filter", "Show the series whose names have one of these words", "Filter", "/"),
    Key("s", "smooth", "Smooth more, or not at all", "Smooth"),
    Key("L", "log", "Log scale or not", "Log"),
    Key("w", "window", "Show fewer of the recent steps, or all", "Window"),
    Key("enter,Z", "enlarge", "Enlarge the chosen chart", "Enlarge", "Enter"),
    Key("down,j,tab", "choose(1)", "Choose the next chart", "Next", "↓"),
    Key("up,k,shift+tab", "choose(-1)", "Choose the chart before", label="↑"),
    Key("left,h", "shift(-1)", "Move the cursor back", "Cursor", "←"),
    Key("right,l", "shift(1)", "Move the cursor on", label="→"),
    Key("pagedown,space", "page(1)", "Next page", "Page", "PgDn"),
    Key("pageup", "page(-1)", "The page before", label="PgUp"),
    Key("left_square_bracket", "mark(-1)", "To the checkpoint, resume or failure before", "Mark", "["),
    Key("right_square_bracket", "mark(1)", "To the one after", label="]"),
    Key("f", "now", "Take the cursor away", "Now"),
    Key("q,C,ctrl+c", "dismiss", "Go back"),
)


def label_of(key: Key) -> str:
    return key.label or key.keys.partition(",")[0]
