# Turns a program's --version, its --help, and the --help of each of its commands into a man page.
#
# A help begins with its usage. After that, a line at the margin is prose, or one of a few
# headings. An indented line is an item of a list, or else an example.

function escaped(text) {
  gsub(/\\/, "\\e", text)
  gsub(/-/, "\\-", text)
  gsub(/'/, "\\(aq", text)
  return "\\&" text
}

function close_example() {
  if (in_example) print ".EE\n.RE"
  in_example = 0
}

function usage(line) {
  sub(/^[Uu]sage: /, "", line)
  if (++helps == 1) {
    print ".SH SYNOPSIS\n" escaped(line) "\n.SH DESCRIPTION"
    if (name == "opctl")
      print "Calls, inspects and measures an\n.BR opd (1)\ndaemon from the shell."
  } else {
    if (helps == 2) print ".SH COMMANDS"
    print ".SS " escaped(line)
  }
  section = ""
}

function heading(line,    title) {
  match(line, /^[A-Za-z ]+/)
  title = substr(line, 1, RLENGTH)
  line = substr(line, RLENGTH + 1)
  section = toupper(title)
  if (helps > 1) return
  print ".SH " (section == "COMMANDS" ? "OVERVIEW" : section)
  if (sub(/^\. /, "", line)) print escaped(line)
}

# An item is a name, perhaps a value in capitals, and then words.
function item(line,    tag, value) {
  sub(/^ +/, "", line)
  match(line, /^[^ ]+(, -[^ ]+)*/)
  tag = substr(line, 1, RLENGTH)
  line = substr(line, RLENGTH + 1)
  if (tag ~ /^-/ && match(line, /^ [^ ]+/)) {
    value = substr(line, 2, RLENGTH - 1)
    line = substr(line, RLENGTH + 1)
  }
  sub(/^ +/, "", line)
  print ".TP\n\\fB" escaped(tag) "\\fR" (value == "" ? "" : " \\fI" escaped(value) "\\fR")
  if (line != "") print escaped(line)
}

{ lines[NR] = $0 }

END {
  split(lines[1], words)
  name = words[1]
  print ".TH " toupper(name) " 1 \"\" \"opd " words[2] "\" \"opd manual\"\n.nh\n.ad l\n.SH NAME"
  print name " \\- " (name == "opd" ? "PyTorch's operator dispatcher as a local service" \
                                    : "the command-line client of opd")
  for (i = 2; i <= NR; i++) {
    line = lines[i]
    if (line !~ /^ /) close_example()
    if (line ~ /^[Uu]sage: /) {
      usage(line)
    } else if (line ~ /^(Commands|Options|Limits|Fixed limits)[.,:]/) {
      heading(line)
    } else if (line == "") {
      continue
    } else if (line !~ /^ /) {
      if (lines[i - 1] == "" || lines[i - 1] ~ /^ /) print ".PP"
      print escaped(line)
    } else if (line ~ /^      / && !in_example) {
      sub(/^ +/, "", line)
      print escaped(line)
    } else if (line ~ /^  -/ || section != "") {
      if (section == "") heading("Options")
      # The options that all commands take are listed once.
      if (helps == 1) common[line] = 1
      if (helps == 1 || !(line in common)) item(line)
    } else {
      if (!in_example) print ".PP\n.RS\n.EX"
      in_example = 1
      print escaped(substr(line, 3))
    }
  }
  close_example()
  print ".SH SEE ALSO\n.BR " (name == "opd" ? "opctl" : "opd") " (1)"
}
