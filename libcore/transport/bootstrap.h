/*
 * The shell script that vpipe-fanout has ssh run on each host, and the markers that it prints.
 *
 * The script reads a random token from stdin, where `ps` cannot show it to the command. A marker is
 * that token, a type and a newline, and may fall anywhere in the command's stdout. If there is
 * input and the host has vpipe-fanout, the script executes the agent. Otherwise it runs the command
 * itself, and kills it if the connection is lost.
 */
#pragma once

#include "base/id.h"
#include "base/slice.h"
#include "base/units.h"

/* Returns a command line, for free(), that sh, csh and fish all parse alike. */
[[nodiscard]] char *bootstrap_format_command(const char *command, bool has_input);

/* Without input, the script responds to each of these on its stdin with a marker. */
constexpr char BOOTSTRAP_PING[] = "\n";

/* With input, it prints a marker at this interval. */
constexpr uint64_t BOOTSTRAP_HEARTBEAT_INTERVAL_NS = SECOND;

/* STARTING -> AGENT, or STARTING -> RUNNING -> EXITED. */
enum bootstrap_state : uint8_t {
	BOOTSTRAP_STARTING, /* any output comes from the login shell's start-up files */
	BOOTSTRAP_AGENT,    /* all further output is the agent's */
	BOOTSTRAP_RUNNING,
	BOOTSTRAP_EXITED, /* a background process of the command may still write */
};

/* Separates the markers from the other output. Set `token`, and zero-initialize the rest. */
struct bootstrap_parser {
	struct id_text token;
	enum bootstrap_state state;
	int exit_status;         /* of the command, in BOOTSTRAP_EXITED */
	bool has_unread_input;   /* likewise */
	bool has_received_input; /* up to the end of file */
	struct slice pending;    /* private: output that may be the start of a marker */
};

/* Takes ownership of `data`, and returns as much of the output as is known to be no marker. */
[[nodiscard]] struct slice bootstrap_parse_output(struct bootstrap_parser *parser,
						  struct slice data);

/* Returns the rest of the output. It must be called at the end. */
[[nodiscard]] struct slice bootstrap_flush_output(struct bootstrap_parser *parser);
