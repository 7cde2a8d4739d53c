/* The start-up and shutdown that all programs share: options, log, key, signals, report, trace. */
#pragma once

#include <limits.h>

#include "cli/runtime.h"

enum program_signal { SIGNAL_INT, SIGNAL_TERM, SIGNAL_HUP, SIGNAL_USR1, SIGNAL_COUNT };

/* KEY_NONE -> KEY_LOOPBACK is the only transition after start-up. */
enum key_origin {
	KEY_NONE,
	KEY_DISABLED,  /* --no-key */
	KEY_FROM_FILE, /* --key or VPIPE_KEY_FILE */
	KEY_LOOPBACK,  /* the per-user key, which only groups use */
};

struct program {
	const struct program_spec *spec;
	struct options options;
	struct log log;
	int exit_status; /* unless the main function returns an error */

	/* Valid between program_start_runtime() and program_stop_runtime(). */
	struct runtime runtime;
	struct task *main_task; /* woken by signals, and when pipes end */
	struct progress_display *progress;
	bool is_interrupted; /* by a first SIGINT or SIGTERM; the second ends the process */
	bool should_reopen;  /* set by SIGHUP, and cleared by the main task */

	/* Private. */
	struct key key;
	enum key_origin key_origin;
	struct authorized_keys authorized_keys;
	struct key_reloader *key_reloader; /* nullptr without --authorized-keys */
	char host_name[HOST_NAME_MAX + 1];
	ev_signal signal_watchers[SIGNAL_COUNT];
	bool reloads_on_hangup; /* otherwise a SIGHUP that is caught acts as SIGTERM */
	struct report *report;
	struct link_observer link_observer;
};

/*
 * Parses the command line, and either prints --help or --version, or reads the key and calls
 * `main_function`. Returns the exit status. An error is logged, and gives EXIT_USAGE if it is an
 * ERROR_INVALID and EXIT_FAILURE otherwise.
 */
[[nodiscard]] int program_main(const struct program_spec *spec,
			       struct error *(*main_function)(struct program *program), int argc,
			       char **argv);

/* For an `address` that other machines can reach: fails without a key or --no-key. */
[[nodiscard]] struct error *program_require_key(const struct program *program, const char *address);

/* For a `group` on loopback: loads the per-user key, unless there is a key or --no-key. */
[[nodiscard]] struct error *program_require_loopback_key(struct program *program,
							 const char *group);

/* Each returns nullptr if there is no such key. */
const struct key *program_get_key(const struct program *program);
const struct key *program_get_group_key(const struct program *program);

/* Initializes the runtime, and `main_task` on it. Even after an error, stop the runtime. */
[[nodiscard]] struct error *program_start_runtime(struct program *program, struct task *main_task,
						  void (*run_task)(struct task *));

/* Whether the program is a service that outlives its pipes: a relay, or one with --keep. */
bool program_is_persistent(const struct program *program);

/*
 * From now on SIGHUP reopens the report and the trace, reloads --authorized-keys and sets
 * `should_reopen`, and does not end the program. A program that is persistent, or has one of those
 * files, starts that way.
 */
void program_catch_hangup(struct program *program);

/* Sets `exit_status` from the transfers, and clears the runtime if it was started. */
void program_stop_runtime(struct program *program);
