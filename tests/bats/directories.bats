#!/usr/bin/env bats
# Directory pipes: what a tree keeps, that it appears whole or not at all, and invalid archives.

load helpers
load storage

DIRECTORY_ATTRIBUTE=144
OTHER_UID=65534

# describe_tree DIRECTORY: prints the content and the metadata that a transfer must keep. Each entry
# is in the archive that is hashed, with its data, hard links, ACLs and extended attributes.
describe_tree() (
	set -o pipefail
	cd "$1" || exit
	find . -printf '%p %y %m %T@ %l\n' | LC_ALL=C sort
	tar c --format=pax --sort=name --owner=0 --group=0 --numeric-owner --xattrs \
		--xattrs-include='user.*' --xattrs-include='system.*' \
		--pax-option='exthdr.name=%f,delete=atime,delete=ctime' . | cksum
)

assert_same_tree() { # EXPECTED ACTUAL
	describe_tree "$1" >"$STATE/expected"
	describe_tree "$2" >"$STATE/actual"
	diff -a "$STATE/expected" "$STATE/actual"
}

assert_entries() { assert_equal "$(LC_ALL=C ls -A "$1")" "$(printf '%s\n' "${@:2}")"; } # DIRECTORY

create_small_tree() {
	mkdir -p "$1/sub"
	create_random_file "$1/sub/data" 300000
	echo text >"$1/text"
	ln -s sub/data "$1/link"
}

create_edge_case_tree() {
	local name
	create_small_tree "$1"
	pushd "$1" >/dev/null || return
	# Not UTF-8; a CESU-8 surrogate pair; decomposed and composed; control characters; 255 bytes.
	for name in $'\xff\xfe' $'\xed\xa0\xbd\xed\xb8\x80' $'e\xcc\x81' $'\xc3\xa9' $'a\nb\e[1m' \
		"$(printf 'n%.0s' {1..255})" ' -x=\y' ...; do
		echo "$name" >"./$name"
		ln -s "./$name" "sub/$name"
		mkdir -p links && ln "./$name" "links/$name"
	done
	ln -s /nonexistent dangling
	ln -s ../../outside upward
	ln -P dangling sub/dangling
	mkfifo -m 640 fifo
	mkdir -p empty read-only/inner "$(printf 'd/%.0s' {1..500})" shared
	echo deep >"$(printf 'd/%.0s' {1..500})file"
	: >empty-file
	echo locked >read-only/inner/file
	setfattr -n user.binary -v 0x000aff3d read-only/inner/file
	setfattr -n $'user.a b=%41\xff' -v value read-only
	setfattr -n user.empty text
	setfacl -m u:12345:r read-only/inner/file fifo
	echo inherits-nothing >shared/file
	setfacl -m g:12345:rx,d:u:12345:rwx shared
	chmod 444 read-only/inner/file
	chmod 555 read-only/inner read-only
	chmod 3777 empty
	truncate -s 3M hole $'sparse\xff'
	echo middle | dd of=$'sparse\xff' bs=1M seek=1 conv=notrunc status=none
	touch -d '1960-01-01 00:00:00.25' empty-file
	touch -h -d '2300-01-01 00:00:00.123456789' text dangling
	chmod 751 .
	popd >/dev/null || return
}

# Writes a stream with one directory pipe, `tree`, whose archive is stdin.
wrap_archive() { vpipe-mux tree=- | rewrite-attributes $DIRECTORY_ATTRIBUTE; }

# assert_refused REGEX: the archive in bad.tar fails, and leaves nothing in `out` or `outside`.
assert_refused() {
	wrap_archive <bad.tar >saved
	run -1 vpipe-demux -d out <saved
	assert_output --regexp "$1"
	assert_entries out
	assert_entries outside secret
	assert_equal "$(stat -c %h outside/secret) $(<outside/secret)" '1 secret'
}

create_archive_parts() {
	mkdir -p tree outside
	echo secret >outside/secret
	echo payload >tree/file
}

# Starts a receiver for `out`, and feeds it the first half of the stream `saved` through fd 8.
start_half_transfer() {
	mkfifo stream
	exec 8<>stream
	start_background demux sh -c 'exec vpipe-demux "$@" <stream 8>&-' sh -d out "$@"
	head -c 1500000 saved >&8
	wait_until has_hidden_partial out 0 /sub/data
}

create_large_stream() {
	create_small_tree tree
	create_random_file tree/zz 3000000
	vpipe-mux tree >saved
}

@test "a tree of edge cases arrives with its metadata, with and without privileges" {
	local wrapper
	create_edge_case_tree tree
	for wrapper in run_program run_unprivileged; do
		mkdir $wrapper
		setfacl -m d:u:54321:rwx $wrapper
		$wrapper sh -c "umask 077; vpipe-mux tree/ --via 'vpipe-demux -d $wrapper'"
		assert_same_tree tree $wrapper/tree
		assert_entries $wrapper tree
		(($(du -kc $wrapper/tree/{hole,sparse*} | tail -n 1 | cut -f 1) < 100))
	done
}

# run_as_other_user COMMAND...: that user has no capabilities and cannot search the parents of the
# working directory, so PATH is relative and sanitizers report to stderr.
run_as_other_user() {
	run_program setpriv --reuid=$OTHER_UID --regid=$OTHER_UID --clear-groups \
		env PATH="bin:$PATH" ASAN_OPTIONS="$ASAN_OPTIONS:log_path=stderr" \
		UBSAN_OPTIONS="$UBSAN_OPTIONS:log_path=stderr" "$@"
}

@test "a tree of edge cases arrives with its metadata, and is replaced, under another uid" {
	run_as_other_user true 2>/dev/null || skip "needs root, to run programs as another user"
	create_edge_case_tree tree
	mkdir bin out
	cp "$VPIPE_BUILD"/bin/vpipe-{mux,demux} bin
	setfacl -m d:u:54321:rwx out
	chown -hR $OTHER_UID:$OTHER_UID .
	for options in '' --force; do
		run_as_other_user sh -c "umask 077; vpipe-mux tree/ --via 'vpipe-demux $options -d out'"
		assert_same_tree tree out/tree
		assert_entries out tree
		assert_equal "$(find out/tree ! -uid $OTHER_UID -o ! -gid $OTHER_UID)" ''
	done
}

@test "a tree that another user owns arrives as the receiver's" {
	require_root
	create_small_tree tree
	chown -hR 12345:12345 tree
	vpipe-mux tree --via 'vpipe-demux -d out'
	assert_same_tree tree out/tree
	assert_equal "$(find out/tree ! -user 0 -o ! -group 0)" ''
}

@test "/usr/share/doc arrives with its metadata" {
	require_plain_build
	vpipe-mux /usr/share/doc | run_unprivileged vpipe-demux -d out
	assert_same_tree /usr/share/doc out/doc
}

@test "a path beyond PATH_MAX arrives, and is removed when it is replaced" {
	local name
	name=$(printf 'n%.0s' {1..200})
	mkdir -p "tree/$(printf "$name/%.0s" {1..30})"
	vpipe-mux tree | vpipe-demux -d out
	vpipe-mux tree | vpipe-demux -f -d out
	assert_equal "$(cd out && find . -mindepth 1 -printf '%p %T@\n')" \
		"$(find ./tree -printf '%p %T@\n')"
}

@test "the archive of an unchanged tree is the same in every locale, and tar extracts it" {
	create_edge_case_tree tree
	vpipe-mux tree | vpipe-demux >first.tar
	cat tree/text
	LC_ALL=C vpipe-mux tree --via "vpipe-demux 'tree=exec:cat >second.tar'"
	cmp first.tar second.tar
	mkdir out
	tar xpf first.tar -C out --xattrs --xattrs-include='system.*' 2>/dev/null
	diff -r --no-dereference -x fifo tree out/tree
	assert_equal "$(getfacl -cn out/tree/shared)" "$(getfacl -cn tree/shared)"
}

@test "a directory crosses a compressed and encrypted stream, a relay and a group" {
	local port
	create_small_tree tree
	create_key key
	(cd tree && vpipe-mux -z --key ../key .) >saved
	vpipe-demux --key key tree=renamed <saved
	assert_same_tree tree renamed

	port=$(reserve_port)
	start_background relay chan-relay --key key -l "127.0.0.1:$port"
	wait_for_port "$port"
	start_background demux vpipe-demux --key key -c "127.0.0.1:$port" -d relayed
	vpipe-mux -z --key key -c "127.0.0.1:$port" tree
	wait_for_exit demux
	assert_same_tree tree relayed/tree

	start_sandbox
	start_background receiver run_in_sandbox mcast-recv --key key -i lo -d cast 239.1.1.1:7001
	run_in_sandbox mcast-send -z --key key -i lo --expect 1 239.1.1.1:7001 tree
	wait_for_exit receiver
	assert_same_tree tree cast/tree
}

@test "an existing directory is refused, and --force exchanges it" {
	create_small_tree tree
	mkdir -p out/tree/old kept
	touch out/tree/old/file kept/file
	ln -s "$PWD/kept" out/tree/old/link
	chmod 500 out/tree/old
	vpipe-mux tree >saved
	run -1 vpipe-demux -d out <saved
	assert_output --partial 'out/tree already exists (--force replaces it)'
	run -1 vpipe-demux tree=out/tree <saved
	assert_output --partial -- '--force'
	assert_entries out/tree old
	run_unprivileged vpipe-demux -f -d out <saved
	assert_same_tree tree out/tree
	touch out/tree/extra
	vpipe-demux -f tree=out/tree <saved
	assert_same_tree tree out/tree
	assert_entries out tree
	assert_entries kept file
}

@test "a second pipe does not replace the tree that a path has received" {
	create_small_tree tree
	mkdir other
	vpipe-mux tree other >saved
	run -1 vpipe-demux -f '*=out' <saved
	assert_output --partial 'out holds another pipe'
	assert_entries out link sub text
}

@test "--force does not remove the content of a mount point in the old tree" {
	mkdir -p tree out/tree/mount kept
	touch kept/file
	vpipe-mux tree >saved
	start_sandbox
	run_in_sandbox mount --bind kept out/tree/mount
	run -0 run_in_sandbox vpipe-demux -f -d out <saved
	assert_output --regexp 'cannot remove .vpipe-.*.partial next to out/tree'
	assert_entries kept file
	# The rest of the old tree now counts as a kept tree, whose files are removed as they are read.
	create_random_file tree/data 300K
	run -0 run_in_sandbox vpipe-mux --resume --via 'vpipe-demux -f -d out' tree
	assert_same_tree tree out/tree
	assert_entries kept file
}

@test "an incomplete tree has no final name, and is removed" {
	create_large_stream
	mkdir -p out/tree/old
	start_half_transfer -f
	assert_entries out/tree old
	assert_equal "$(stat -c %a out/.vpipe-*.partial)" 700
	exec 8>&-
	wait_for_exit demux 1
	assert_entries out tree
	assert_entries out/tree old
}

@test "the partial tree of a killed receiver is removed by the next transfer" {
	create_large_stream
	start_half_transfer
	kill_process demux
	has_hidden_partial out 0 /sub/data
	vpipe-demux -d out <saved
	assert_entries out tree
	assert_same_tree tree out/tree
}

# Sends `tree` to `out` with --resume, and sets `sent_bytes` to the size of the stream.
send_resumable() {
	vpipe-mux --resume --via 'tee sent | vpipe-demux -d out' tree
	sent_bytes=$(stat -c %s sent)
	assert_same_tree tree out/tree
	assert_entries out tree
}

# interrupt_after SIZE CONDITION...: the receiver gets only SIZE bytes of the stream.
interrupt_after() {
	echo 'echo $$ >receiver.pid; exec vpipe-demux -d out' >receive
	start_background mux vpipe-mux --resume --via \
		"{ stdbuf -o0 head -c $1; cat >/dev/null; } | sh receive" tree
	wait_until "${@:2}"
	kill -s KILL "$(<receiver.pid)"
	kill_process mux
	wait_until have_all_processes_exited
}

has_two_trees_with() { (($(compgen -G "out/.vpipe-*.partial/$1" | wc -l) == 2)); } # ENTRY

# Leaves the partial tree of a receiver that is killed after more than 3M of the tree's 5M.
kill_resumable_receiver() {
	create_small_tree tree
	for name in a b c; do create_random_file tree/sub/$name 1M; done
	ln tree/sub/a tree/sub/hard
	create_random_file tree/zz 2M
	interrupt_after 4M has_hidden_partial out 1 /zz
	kept=$(echo out/.vpipe-*.partial)
}

@test "with --resume, a tree continues after a kill, and a complete one is not sent again" {
	kill_resumable_receiver
	send_resumable
	((sent_bytes < 3 << 20))
	inode=$(stat -c %i out/tree)
	send_resumable
	((sent_bytes < 1 << 20))
	assert_equal "$(stat -c %i out/tree)" "$inode"
}

@test "with --resume, a kept file that differs is not trusted, nor is an extra file kept" {
	kill_resumable_receiver
	printf 'different' | dd of="$kept/sub/c" conv=notrunc status=none
	touch -r tree/sub/c "$kept/sub/c"
	touch "$kept/extra"
	send_resumable
	((sent_bytes > 2 << 20 && sent_bytes < 4 << 20))
}

@test "with --resume, early changes at the source cost only the files that differ" {
	kill_resumable_receiver
	echo new >tree/added
	rm tree/sub/data
	touch tree/sub/b
	chmod 600 tree/sub/a
	vpipe-mux --resume --trace sent.pcap --via 'tee sent | vpipe-demux -d out' tree
	assert_same_tree tree out/tree
	assert_entries out tree
	(($(stat -c %s sent) < 5 << 19))
	run -0 vpipe-dump -r sent.pcap
	assert_line --regexp 'answer=kept .* keys=[1-9]'
	assert_line --regexp 'SEEK.* delta'
	run -1 vpipe-dump --extract extracted -r sent.pcap
	assert_output --partial 'not extracted: the pipe continues an earlier transfer'
}

@test "with --resume, a second failure loses nothing, and a large file continues" {
	kill_resumable_receiver
	create_random_file tree/sub/bb 4M
	interrupt_after 3M has_hidden_partial out $((2 << 20)) /sub/bb
	send_resumable
	((sent_bytes < 9 << 19))
}

@test "with --resume, a tree of edge cases continues for an ordinary user" {
	create_edge_case_tree tree
	create_random_file tree/a 2M
	create_random_file tree/$'\xff\xff' 1M
	interrupt_after $(($(vpipe-mux tree | wc -c) - 300000)) has_hidden_partial out 1 /$'\xff\xff'
	run_unprivileged vpipe-mux --resume --via 'tee sent | vpipe-demux -d out' tree
	assert_same_tree tree out/tree
	assert_entries out tree
	(($(stat -c %s sent) < 2 << 20))
}

@test "with --resume, a read-only directory survives two failures for an ordinary user" {
	mkdir -p tree/read-only
	create_random_file tree/read-only/data 1M
	create_random_file tree/zz 1M
	chmod 555 tree/read-only
	interrupt_after 1700K has_hidden_partial out 1 /zz
	first=$(echo out/.vpipe-*.partial)
	# A receiver that finds the first name locked uses the second.
	exec 8<"$first"
	flock 8
	interrupt_after 1700K has_two_trees_with zz
	exec 8<&-
	chmod u+w "$first/read-only"
	rm -r "$first/read-only"
	run_unprivileged vpipe-mux --resume --via 'tee sent | vpipe-demux -d out' tree
	assert_same_tree tree out/tree
	assert_entries out tree
	(($(stat -c %s sent) < 3 << 19))
}

@test "with --resume, an interrupt does not wait until the kept files are copied" {
	require_strace
	mkdir tree
	touch tree/{100..399}
	create_random_file tree/zz 4M
	interrupt_after 1500K has_hidden_partial out 1 /zz
	kept=$(echo out/.vpipe-*.partial)
	# Each kept file takes 0.1s. Only one receiver starts, and never gets the end of the stream.
	start_background mux vpipe-mux --resume --via \
		"mkdir started || { cat >/dev/null; exit; }
		{ stdbuf -o0 head -c 500K; cat >/dev/null; } | strace -f --seccomp-bpf -o /dev/null \
			-e trace=unlinkat -e inject=unlinkat:delay_exit=100000 sh receive" tree
	wait_until test ! -e "$kept/100"
	kill "$(<receiver.pid)"
	wait_for_exit mux 1
	wait_until have_all_processes_exited
	[[ -e $kept/399 ]]
	send_resumable
}

@test "with --resume, a kept tree is replaced by a different and smaller one" {
	kill_resumable_receiver
	rm -r tree/{sub,zz}
	send_resumable
	send_resumable
}

@test "without --resume, a kept tree is removed" {
	kill_resumable_receiver
	vpipe-mux tree | vpipe-demux -d out
	assert_entries out tree
}

@test "with --resume, an existing tree that differs is refused" {
	create_small_tree tree
	send_resumable
	echo TEXT >out/tree/text
	touch -r tree/text out/tree/text
	run -1 vpipe-mux --resume --via 'vpipe-demux -d out' tree
	assert_output --partial 'out/tree already exists'
	assert_entries out tree
	assert_text out/tree/text TEXT
}

@test "a tree is flushed before its rename, and its parent after it" {
	require_strace
	mkdir -p out few/sub many
	touch few/sub/file many/{1..40}
	list_flushes() {
		vpipe-mux "$1" | strace -f -o calls -e trace=fsync,syncfs,renameat2 vpipe-demux -d out
		grep -Eo '(fsync|syncfs|renameat2)\(' calls | tr -d '\n'
	}
	assert_equal "$(list_flushes few)" 'fsync(fsync(fsync(renameat2(fsync('
	assert_regex "$(list_flushes many)" '^(syncfs\(|(fsync\(){41})renameat2\(fsync\($'
}

@test "an unreadable entry is named, and fails the pipe" {
	create_small_tree tree
	chmod 0 tree/text
	run -1 run_unprivileged vpipe-mux tree --via 'vpipe-demux -d out'
	assert_output --partial 'tree/text: Permission denied'
	assert_equal "$(find . -path './out/*')" ''
}

# change_during_read COMMAND...: runs COMMAND while the sender is blocked inside tree/large.
change_during_read() {
	rm -rf tree stream
	mkdir tree
	create_random_file tree/large 40M
	touch -d 2020-01-01 tree/large tree/later tree
	mkfifo stream
	start_background mux sh -c 'exec vpipe-mux tree >stream'
	{
		head -c 1M
		"$@"
		cat
	} <stream >saved
	wait_for_exit mux 1
	run -1 vpipe-demux -d out <saved
	assert_equal "$(find . -path './out/*')" ''
}

@test "an entry that changes while it is read is named, and fails the pipe" {
	change_during_read dd if=/dev/urandom of=tree/large count=1 conv=notrunc status=none
	assert_text mux.err 'tree/large: it changed while it was read'
	change_during_read truncate -s 30M tree/large
	assert_text mux.err 'tree/large: it changed while it was read'
	change_during_read touch tree/added
	assert_text mux.err 'tree: it changed while it was read'
	change_during_read rm tree/later
	assert_text mux.err 'tree/later: No such file'
}

@test "a tree cannot hold its own stream, or be sent as messages" {
	mkdir tree
	run -1 sh -c 'vpipe-mux tree >tree/saved'
	assert_output --partial 'tree/saved: it is the output file'
	run -1 sh -c 'vpipe-mux --lines tree >saved'
	assert_output --partial 'it is a directory, which has no messages'
}

@test "a socket is omitted with a notice" {
	mkdir tree
	start_background server socat unix-listen:tree/socket -
	wait_for_socket server
	run -0 vpipe-mux tree --via 'vpipe-demux -d out'
	assert_output --partial 'omitted the socket tree/socket'
	assert_entries out/tree
}

@test "a set-uid file is refused by name, and exec:tar restores it" {
	mkdir tree restored
	install -m 4755 /dev/null tree/program
	run -1 vpipe-mux tree --via 'vpipe-demux -d out'
	assert_output --regexp "tree/program: it has a set-uid .*exec:'tar xp'"
	assert_entries out
	vpipe-mux tree | vpipe-demux 'tree=exec:tar xp -C restored'
	assert_same_tree tree restored/tree
}

@test "an archive cannot name a path outside its tree" {
	local path
	create_archive_parts
	for path in tree/../../outside/new ../outside/new "$PWD/outside/new" outside/new tree/./new; do
		tar cPf bad.tar --no-recursion --transform "s|tree/file|$path|" tree tree/file
		assert_refused "out/tree: $path: (its path is absolute|it is outside)"
	done
	tar cPf bad.tar --no-recursion --transform 's|tree|..|' tree tree/file
	assert_refused 'out/tree: \.\.: its path'
}

@test "an archive cannot write or link through a link" {
	local target
	create_archive_parts
	ln -s "$PWD/outside" tree/link
	ln -s "$PWD/outside/secret" tree/alias
	ln tree/file tree/hard
	tar cf bad.tar --no-recursion --transform 's|tree/file|tree/link/new|' tree tree/{link,file}
	assert_refused 'tree/link/new: its parent is not a directory'
	tar cf bad.tar --no-recursion --transform 's|tree/file|tree/alias|' tree tree/{alias,file}
	assert_refused 'tree/alias: cannot create it: File exists'
	for target in "$PWD/outside/secret" tree/../../outside/secret tree/link/secret; do
		tar cPf bad.tar --no-recursion --transform "s|tree/file|$target|RSh" \
			tree tree/{link,file,hard}
		assert_refused 'tree/hard: (it is a hard link to a path outside|cannot link it)'
	done
}

@test "an archive cannot create a device, a set-gid file or a capability" {
	create_archive_parts
	tar cf bad.tar --no-recursion --transform 's|^null|tree/null|' tree -C /dev null
	assert_refused 'tree/null: it is a device'
	tar cf bad.tar --mode=g+s tree
	assert_refused 'tree/file: it has a set-uid or set-gid bit'
	tar cf bad.tar --format=pax --pax-option=SCHILY.xattr.security.capability:=x tree
	assert_refused 'tree: it has a file capability'
}

@test "an empty, truncated or extended archive is refused" {
	create_archive_parts
	: >bad.tar
	assert_refused 'invalid archive'
	tar c tree | head -c 1028 >bad.tar
	assert_refused 'tree/file: invalid archive'
	{ tar c tree && yes | head -c 2000; } >bad.tar
	assert_refused 'tree/file: invalid archive'
}

@test "a hole of an exabyte is refused, or costs nothing" {
	start_sandbox
	run_in_sandbox sh -ec 'mkdir /run/tree; truncate -s 1EB /run/tree/hole; vpipe-mux /run/tree' \
		>saved
	run run_with_rlimits 1000 vpipe-demux -d out <saved
	if ((status == 0)); then
		assert_equal "$(stat -c '%s %b' out/tree/hole)" '1000000000000000000 0'
	else
		assert_output --partial 'tree/hole: cannot write it: File too large'
		assert_entries out
	fi
}

@test "--list marks a directory, and vpipe-dump shows and extracts it" {
	create_small_tree tree
	vpipe-mux -z tree >saved
	run -0 vpipe-demux --list <saved
	assert_output --regexp $'^tree/\t[0-9]+\tcomplete$'
	run -0 vpipe-dump -v -r saved
	assert_output --regexp 'OPEN.* directory'
	chmod 777 .
	vpipe-dump --extract out -r saved >/dev/null
	assert_same_tree tree out/tree
	run -1 vpipe-dump --extract out -r saved
	assert_output --partial 'already exists'
}

@test "a run without a directory does not load libarchive" {
	mkdir tree
	echo data >file
	LD_DEBUG=files vpipe-mux file 2>loaded | LD_DEBUG=files vpipe-demux -d out 2>>loaded
	run -1 grep -c libarchive loaded
	LD_DEBUG=files vpipe-mux tree 2>loaded >saved
	assert_text loaded libarchive
}
