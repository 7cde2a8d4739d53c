#!/usr/bin/env bats
# The installed completions, tested by pressing Tab in the real shells.

load helpers
load terminal

setup() {
	common_setup
	require_plain_build
	run_make install PREFIX="$STATE/prefix" >/dev/null
	export HOME=$STATE XDG_DATA_DIRS=$STATE/prefix/share:/usr/share
	unset XDG_CONFIG_HOME XDG_DATA_HOME ZDOTDIR
	mkdir inbox "$HOME/.ssh"
	echo 'webserver ssh-ed25519 AAAA' >"$HOME/.ssh/known_hosts"
	touch image.iso
}

# assert_completion TYPED EXPECTED
assert_completion() {
	run_tmux send-keys C-u
	wait_until is_at_prompt ''
	run_tmux send-keys -l -- "$1"$'\t'
	wait_until is_at_prompt " $2" || fail "after '$1' and Tab: $(print_screen)"
}

is_at_prompt() { [[ $(print_screen | grep '^READY' | tail -n 1) == "READY$1" ]]; }

assert_all_completions() {
	wait_until is_at_prompt ''
	assert_completion 'vpipe-mux --best' 'vpipe-mux --best-effort'"$1"
	assert_completion 'vpipe-mux --par' 'vpipe-mux --parallel'"$1"
	assert_completion 'vpipe-mux -P 4 --rate 1M im' 'vpipe-mux -P 4 --rate 1M image.iso'
	assert_completion 'vpipe-demux --rat' 'vpipe-demux --rate'"$1"
	assert_completion 'vpipe-mux --overflow c' 'vpipe-mux --overflow close'
	assert_completion 'vpipe-mux --overflow=w' 'vpipe-mux --overflow=wait'
	assert_completion 'vpipe-mux --key im' 'vpipe-mux --key image.iso'
	assert_completion 'vpipe-mux -z im' 'vpipe-mux -z image.iso'
	assert_completion 'vpipe-mux disk=im' 'vpipe-mux disk=image.iso'
	assert_completion 'vpipe-mux db=ex' 'vpipe-mux db=exec:'
	assert_completion 'vpipe-mux db=li' 'vpipe-mux db=listen:'
	assert_completion 'vpipe-demux db=co' 'vpipe-demux db=connect:'
	assert_completion 'vpipe-mux db=co' 'vpipe-mux db=connect:'
	assert_completion 'vpipe-demux db=li' 'vpipe-demux db=listen:'
	assert_completion 'mcast-recv -i l' 'mcast-recv -i lo'
	assert_completion 'chan-relay --group 239.1.1.1:7001%l' \
		'chan-relay --group 239.1.1.1:7001%lo'
	assert_completion 'vpipe-demux -kd i' 'vpipe-demux -kd inbox/'
	assert_completion 'vpipe-mux -c ./im' 'vpipe-mux -c ./image.iso'
	assert_completion 'vpipe-demux a=b -- sha224s' 'vpipe-demux a=b -- sha224sum'
	assert_completion 'vpipe-fanout --hostfile im' 'vpipe-fanout --hostfile image.iso'
	assert_completion 'vpipe-fanout -w webs' 'vpipe-fanout -w webserver'
	assert_completion 'vpipe-fanout -w a sha224s' 'vpipe-fanout -w a sha224sum'
}

@test "bash completes options, values, endpoints and interfaces" {
	echo "PS1='READY '; source /usr/share/bash-completion/bash_completion" >"$STATE/rc"
	open_terminal 100 "bash --rcfile $STATE/rc"
	assert_all_completions ''
}

@test "zsh completes options, values, endpoints and interfaces" {
	echo "PS1='READY '; fpath+=($STATE/prefix/share/zsh/site-functions)
		autoload -U compinit; compinit -u -D" >"$STATE/.zshrc"
	open_terminal 100 zsh
	assert_all_completions '='
}

@test "fish completes options, values, endpoints and interfaces" {
	# Without this directory it would start to index every man page.
	mkdir -p "$STATE/.local/share/fish/generated_completions"
	open_terminal 100 "fish -C 'set fish_autosuggestion_enabled 0
		function fish_prompt; echo -n \"READY \"; end'"
	assert_all_completions ''
}
