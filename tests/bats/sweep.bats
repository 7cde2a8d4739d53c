#!/usr/bin/env bats
# The failure sweep: exit status 0 implies complete delivery. tests/README.md describes the
# combinations, and how VPIPE_SWEEP selects them.

load helpers

[[ -z ${VPIPE_SWEEP-} ]] || export BATS_TEST_TIMEOUT=

has_loop_devices() { ((EUID == 0)) && losetup --find &>/dev/null; }

setup_file() {
	local has_devices=0 pairs_only=0
	! is_sanitized || pairs_only=1
	! has_loop_devices || has_devices=1
	awk -v "selection=${VPIPE_SWEEP-}" -v has_devices=$has_devices -v pairs_only=$pairs_only \
		-f "$ROOT/tests/sweep/combinations.awk" >"$BATS_FILE_TMPDIR/combinations"
	[[ -s $BATS_FILE_TMPDIR/combinations ]] ||
		fail "VPIPE_SWEEP=$VPIPE_SWEEP matches no combination"
}

# run_combinations REGEX: runs all that match the Perl REGEX, and prints each that fails.
run_combinations() {
	grep -P "$1" "$BATS_FILE_TMPDIR/combinations" >names || skip "VPIPE_SWEEP selects none"
	SWEEP_GROUP_PORT=$(reserve_port) VPIPE_BUILD=$VPIPE_BUILD \
		WAIT_TIMEOUT_SECONDS=$WAIT_TIMEOUT_SECONDS \
		xargs -n 1 -P "$(nproc)" "$ROOT/tests/sweep/run-combination" <names 3>&-
}

@test "exit status 0 implies complete delivery, on a one-way link" { run_combinations '^oneway,(?!.*device)'; }
@test "exit status 0 implies complete delivery, on a two-way link" { run_combinations '^twoway,(?!.*device)'; }
@test "exit status 0 implies complete delivery, in a group" { run_combinations '^group,(?!.*device)'; }
@test "exit status 0 implies complete delivery, through a relay" { run_combinations '^relay,(?!.*device)'; }

@test "exit status 0 implies complete delivery, from or to a block device" {
	has_loop_devices || skip "needs root and loop devices"
	run_combinations device
}
