/* Writes one line for each frame or datagram, as text or JSON. It escapes all text values. */
#pragma once

#include <jansson.h>
#include <stdio.h>
#include <time.h>

#include "base/id.h"

/* Set the first three members, and zero the rest. */
struct printer {
	FILE *out;
	bool is_json;
	bool should_print_payload;

	/* Private. */
	json_t *line;
	json_t *item; /* receives new fields: `line`, or the last item of its list */
	bool is_in_item;
	time_t cached_second;
	char cached_time_text[sizeof("23:59:59.")];
};

/* For a saved stream, `source` is nullptr, and neither the time nor the addresses are printed. */
void printer_begin_line(struct printer *printer, uint64_t time_ns, const char *source,
			const char *destination, const char *type);

/* Identifies the pipe of the line or item. Text has `pipe_number` only if `name` is nullptr. */
void printer_add_pipe(struct printer *printer, const char *name, uint64_t pipe_number);

void printer_add_number(struct printer *printer, const char *key, uint64_t value);
void printer_add_duration(struct printer *printer, const char *key, uint64_t duration_ns);

/* These print nothing for 0, false, nullptr or empty text, a nil id, or STATUS_NONE. */
void printer_add_nonzero(struct printer *printer, const char *key, uint64_t value);
void printer_add_flag(struct printer *printer, const char *key, bool is_set);
void printer_add_text(struct printer *printer, const char *key, const char *text);
void printer_add_id(struct printer *printer, const char *key, const struct id *id);
void printer_add_exit_status(struct printer *printer, int exit_status);

/* Starts an item, which takes later fields, in the JSON list `key`. `type` may be nullptr. */
void printer_begin_item(struct printer *printer, const char *key, const char *type);

/* Prints `payload` in hexadecimal if `should_print_payload` is set. */
void printer_end_line(struct printer *printer, const uint8_t *payload, size_t size);
