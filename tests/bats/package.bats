#!/usr/bin/env bats
# The results of make demo, make install, make deb and make dist.

load helpers

setup() {
	common_setup
	require_plain_build
}

# assert_transfer_works DIRECTORY: runs a transfer with the programs in DIRECTORY.
assert_transfer_works() {
	create_random_file data 1M
	"$1/vpipe-mux" data list=exec:'seq 3' | "$1/vpipe-demux" -d backup
	cmp data backup/data
	seq 3 | cmp - backup/list
}

# print_unit_command UNIT: prints its ExecStart as a shell command.
print_unit_command() {
	sed -n '/^ExecStart=/,/[^\\]$/ { s/^ExecStart=/exec /; p }' "$ROOT/packaging/$1.service"
}

@test "the demo runs without privileges, and leaves no files" {
	TMPDIR=$PWD run -0 run_unprivileged "$ROOT/demo/run"
	assert_line identical
	assert_line --regexp '^vpipe-demux: db.sql: .*status 1$'
	assert_line --regexp '^pc3: [0-9]+ bytes, complete$'
	assert_line --regexp $'^vm2\tvm2 runs Linux'
	assert_line --regexp '^web4: [0-9]+ [0-9]+$'
	assert_line 'vpipe-fanout: 1 of 4 hosts failed: web3'
	assert_line --regexp '^headers.tar: .* for the receiver far .*, whose sink was too slow'
	assert_equal "$(ls -A)" ''
}

@test "a compiler that is too old is refused in one line" {
	local old_compiler='gcc -U__GNUC__ -D__GNUC__=15'
	run -2 run_make libraries CC="$old_compiler"
	assert_line --index 0 --partial "$old_compiler is too old: vpipe needs GCC 16 or clang 22"
	assert_equal "${#lines[@]}" 2
}

@test "make install installs working programs, and make uninstall removes every file" {
	run_make install PREFIX="$PWD/prefix"
	assert_transfer_works prefix/bin
	ls prefix/share/{man/man7/vpipe.7,bash-completion/completions/vpipe-mux}
	ls prefix/share/{zsh/site-functions/_vpipe,fish/vendor_completions.d/vpipe-mux.fish}
	ls prefix/share/doc/vpipe/{chan-relay,vpipe-tunnel,vpipe-log-sender}.service
	run_make uninstall PREFIX="$PWD/prefix"
	assert_equal "$(find prefix ! -type d -o -name vpipe)" ''
}

@test "the Debian package works, and depends on its libraries" {
	command -v dpkg-shlibdeps || skip "needs dpkg-dev"
	run_make deb PACKAGE_DIRECTORY="$PWD"
	dpkg-deb --extract vpipe_*.deb root
	assert_transfer_works root/usr/bin
	ls root/usr/share/{man/man1/vpipe-{mux,fanout}.1.gz,zsh/vendor-completions/_vpipe}
	run -0 dpkg-deb --field vpipe_*.deb Depends
	assert_output --regexp 'libev4.*libisal2.*libpcap.*libssl3'
	assert_equal "$(dpkg-deb --field vpipe_*.deb Recommends)" libopendht-c2
}

@test "make deps omits the test packages unless a goal may run tests" {
	list_packages() { run_make -n "$@" | grep -m 1 'for package in'; }
	run -0 list_packages deps demo
	assert_output --regexp 'libopendht.* jq'
	refute_output --partial openssh-server
	run -0 list_packages deps
	assert_output --regexp ' jq .*openssh-server'
	run -0 list_packages deps all DHT=no
	refute_output --partial opendht
}

@test "the command line of the systemd unit relays a pipe" {
	local command
	start_sandbox
	create_key key
	(umask 077 && echo "node $(<key) send=note receive=note" >authorized_keys)
	read -ra command < <(sed -n 's,/etc/vpipe/,,; s/^ExecStart=//p' \
		"$ROOT/packaging/chan-relay.service")
	start_background relay run_in_sandbox "${command[@]}"
	start_background demux run_in_sandbox vpipe-demux --key key -c 7000 note=received
	echo hello | run_in_sandbox vpipe-mux --key key -c 7000 note=-
	wait_for_exit demux
	assert_equal "$(<received)" hello
	terminate_process relay
}

@test "the command line of the tunnel's systemd unit forwards both ports" {
	local port
	start_sandbox
	start_sshd run_in_sandbox
	for port in 5432 6379; do
		start_background "server$port" run_in_sandbox \
			socat "TCP-LISTEN:$port,bind=127.0.0.1,fork" "SYSTEM:echo $port"
		wait_for_port "$port" run_in_sandbox
	done
	start_background tunnel run_in_sandbox sh -c "$(print_unit_command vpipe-tunnel)"
	wait_for_port 15432 run_in_sandbox
	assert_equal "$(run_in_sandbox socat -u TCP:127.0.0.1:15432 -)" 5432
	assert_equal "$(run_in_sandbox socat -u TCP:127.0.0.1:16379 -)" 6379
	terminate_process tunnel
}

@test "the command lines in the log sender's systemd unit ship a log" {
	local to_sandbox='s,/etc/vpipe/,,; s,hub:,,; s,/var/log/\(nginx/\)\?,,'
	log_request() { echo GET >>access.log && grep -qs GET "remote/$HOSTNAME/access"; }
	start_sandbox
	create_key key
	touch access.log
	start_background sender run_in_sandbox sh -c \
		"$(print_unit_command vpipe-log-sender | sed "$to_sandbox")"
	start_background collector run_in_sandbox sh -c "$(sed -n \
		"$to_sandbox; s/^# *vpipe-demux/exec vpipe-demux/p" \
		"$ROOT/packaging/vpipe-log-sender.service")"
	start_background relay run_in_sandbox chan-relay --key key -l 7000
	wait_until log_request
	terminate_process sender 1
	assert not grep lost sender.err
}

@test "the tarball has all that make install needs, with DHT=no too" {
	[[ -e $ROOT/.git ]] || skip "needs a git checkout"
	run_make dist PACKAGE_DIRECTORY="$PWD"
	tar xf vpipe-*.tar.gz
	MAKEFLAGS='' make -s -j2 -C vpipe-*/ install CFLAGS=-O0 PREFIX="$PWD/prefix" DHT=no
	assert_transfer_works prefix/bin
	run -1 timeout "$WAIT_TIMEOUT_SECONDS" prefix/bin/chan-relay \
		--dht "$(reserve_port)" --no-key
	assert_output --partial DHT=no
}
