# shellcheck shell=bash
# A real terminal, in a tmux server that is private to the test.

run_tmux() { tmux -u -S "$STATE/tmux" -f /dev/null "$@" 3>&- 4>&-; }

# open_terminal WIDTH COMMAND: all output to the terminal is copied to the file `recording`.
open_terminal() {
	SHELL=/bin/bash run_tmux new-session -d -x "$1" -y 50 "read -r; $2; exec sleep 600"
	run_tmux pipe-pane "exec cat >'$PWD/recording'"
	run_tmux send-keys Enter
}

# Prints the non-blank lines of the screen.
print_screen() { run_tmux capture-pane -p | sed 's/ *$//; /^$/d'; }

screen_matches() { print_screen | grep -Eq -- "$1"; }
wait_for_screen() { wait_until screen_matches "$1" || fail "the screen has: $(print_screen)"; }
