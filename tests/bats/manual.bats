#!/usr/bin/env bats
# Checks the man pages against the option table, as --help prints it. The completions parse the same
# output.

load helpers

list_programs() { basename -s .c "$ROOT"/cmd/*.c; }

# list_help_options PROGRAM: prints one line for each option, as "-z --compress" or "--framed".
list_help_options() {
	"$1" --help | sed -nE 's/^  ((-.),|   ) (--[a-z-]+).*/\2 \3/p' | sed 's/^ //'
}

# list_documented_options PROGRAM: prints the list items of the OPTIONS section of the man page of
# PROGRAM, in the same format.
list_documented_options() {
	sed -n '/^\.Sh OPTIONS$/,/^\.Sh /{/^\.It Fl /p}' "$ROOT/man/$1.1" |
		grep -oE '(Fl [^-] , )?Fl -[a-z-]+' | sed 's/Fl /-/g; s/ , / /'
}

@test "the OPTIONS section of each page lists exactly its program's options, with their short forms" {
	for program in $(list_programs); do
		list_help_options "$program" | sort >"$program.expected"
		assert_text "$program.expected" '^-h --help$'
		list_documented_options "$program" | sort >"$program.documented"
		diff -u "$program.expected" "$program.documented"
	done
}

@test "each reference to a heading of vpipe(7) names an existing heading" {
	sed -nE 's/^\.S[hs] //p' "$ROOT/man/vpipe.7" >headings
	# A reference is three lines: ".Dq HEADING", "in" and ".Xr vpipe 7".
	grep -h -B2 '^\.Xr vpipe 7' "$ROOT"/man/* | sed -n 's/^\.Dq //p' >references
	assert_text references '^Using a key$'
	run -1 grep -vxFf headings references
}

@test "the manual mentions no nonexistent option" {
	for program in $(list_programs); do
		list_help_options "$program"
	done | grep -oE -- '--[a-z-]+' >known
	run -1 grep -vxFf known <(grep -hoE 'Fl -[a-z][a-z-]*' "$ROOT"/man/* | sed 's/Fl /-/')
}

@test "--help starts with examples, and fits two screens of 80 by 40" {
	for program in $(list_programs); do
		"$program" --help >help
		head -n 10 help | grep -qx Examples:
		assert_equal "$program: $(awk 'length > 80 || NR > 80' help)" "$program: "
	done
}

@test "a test runs each example of the manual" {
	# shellcheck disable=SC2016
	run -0 awk 'FNR == 1 || /^\.Sh/ { inside = $2 == "EXAMPLES" }
		inside && /^\.Bd/ && last !~ /example:/ { print FILENAME ":" FNR " has no mark" }
		{ last = $0 }' "$ROOT"/man/*
	assert_output ''
	grep -hE '^(\.\\"|<!--) example: ' "$ROOT"/man/* "$ROOT/README.md" >marks
	while read -r _ _ name _; do
		grep -qE "(man/\S+|README.md|page.) $name\b" "$ROOT"/tests/bats/*.bats ||
			fail "no test runs $name"
	done <marks
}
