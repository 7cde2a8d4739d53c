#include "dump/printer.h"

#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "pipe/info.h"

constexpr size_t HEX_ROW_SIZE = 16;
constexpr size_t MICROSECOND_DIGITS = 6;

static const char hex_digits[] = "0123456789abcdef";

/* Lines are formatted without printf(), which would dominate the run time. */
static void write_string(struct printer *printer, const char *text)
{
	while (*text)
		putc_unlocked(*text++, printer->out);
}

static void write_number(struct printer *printer, uint64_t value, size_t min_digit_count)
{
	char digits[sizeof("18446744073709551615")];
	char *end = digits + sizeof(digits) - 1, *start = end;

	*end = '\0';
	do
		*--start = (char)('0' + value % 10);
	while ((value /= 10) > 0 || (size_t)(end - start) < min_digit_count);
	write_string(printer, start);
}

static bool is_plain_word(const char *text)
{
	for (const char *cursor = text; *cursor; cursor++)
		if (*cursor <= ' ' || *cursor > '~' || *cursor == '"' || *cursor == '\\' ||
		    *cursor == '=' || *cursor == '#' || *cursor == '{' || *cursor == '}')
			return false;
	return text[0] != '\0';
}

static void write_quoted_text(struct printer *printer, const char *text)
{
	if (is_plain_word(text)) {
		write_string(printer, text);
		return;
	}
	char *escaped = text_escape(text);

	write_string(printer, "\"");
	for (const char *cursor = escaped; *cursor; cursor++) {
		if (*cursor == '"')
			write_string(printer, "\\");
		putc_unlocked(*cursor, printer->out);
	}
	write_string(printer, "\"");
	free(escaped);
}

static void write_word(struct printer *printer, const char *word)
{
	write_string(printer, " ");
	write_string(printer, word);
}

static void write_key(struct printer *printer, const char *key)
{
	write_word(printer, key);
	write_string(printer, "=");
}

static void write_time(struct printer *printer, uint64_t time_ns)
{
	time_t second = (time_t)(time_ns / SECOND);
	struct tm local_time;

	if ((second != printer->cached_second || !printer->cached_time_text[0]) &&
	    localtime_r(&second, &local_time))
		strftime(printer->cached_time_text, sizeof(printer->cached_time_text), "%T.",
			 &local_time);
	printer->cached_second = second;
	write_string(printer, printer->cached_time_text);
	write_number(printer, time_ns % SECOND / MICROSECOND, MICROSECOND_DIGITS);
}

void printer_begin_line(struct printer *printer, uint64_t time_ns, const char *source,
			const char *destination, const char *type)
{
	if (printer->is_json) {
		printer->item = printer->line = json_create_object();
		if (source) {
			json_set_member(printer->line, "time", json_from_duration(time_ns));
			json_set_member(printer->line, "from", json_string(source));
			json_set_member(printer->line, "to", json_string(destination));
		}
		json_set_member(printer->line, "type", json_string(type));
		return;
	}
	if (source) {
		write_time(printer, time_ns);
		write_word(printer, source);
		write_word(printer, ">");
		write_word(printer, destination);
		write_string(printer, " ");
	}
	write_string(printer, type);
}

void printer_add_pipe(struct printer *printer, const char *name, uint64_t pipe_number)
{
	if (printer->is_json) {
		printer_add_number(printer, "pipe", pipe_number);
		printer_add_text(printer, "name", name);
	} else if (name) {
		write_string(printer, " ");
		write_quoted_text(printer, name);
	} else {
		write_string(printer, " #");
		write_number(printer, pipe_number, 1);
	}
}

void printer_add_number(struct printer *printer, const char *key, uint64_t value)
{
	if (printer->is_json) {
		json_set_member(printer->item, key, json_from_count(value));
		return;
	}
	write_key(printer, key);
	write_number(printer, value, 1);
}

void printer_add_duration(struct printer *printer, const char *key, uint64_t duration_ns)
{
	if (duration_ns == NEVER)
		printer_add_text(printer, key, "forever");
	else if (printer->is_json)
		json_set_member(printer->item, key, json_from_duration(duration_ns));
	else
		printer_add_text(printer, key, units_format_duration(duration_ns).text);
}

void printer_add_nonzero(struct printer *printer, const char *key, uint64_t value)
{
	if (value > 0)
		printer_add_number(printer, key, value);
}

void printer_add_flag(struct printer *printer, const char *key, bool is_set)
{
	if (is_set && printer->is_json)
		json_set_member(printer->item, key, json_true());
	else if (is_set)
		write_word(printer, key);
}

void printer_add_text(struct printer *printer, const char *key, const char *text)
{
	if (!text || !text[0])
		return;
	if (printer->is_json) {
		json_set_member(printer->item, key, json_from_text(text));
		return;
	}
	write_key(printer, key);
	write_quoted_text(printer, text);
}

void printer_add_id(struct printer *printer, const char *key, const struct id *id)
{
	if (!id_is_nil(id))
		printer_add_text(printer, key, id_format(id).text);
}

void printer_add_exit_status(struct printer *printer, int exit_status)
{
	if (exit_status != STATUS_NONE)
		printer_add_number(printer, "status", (uint64_t)exit_status);
}

void printer_begin_item(struct printer *printer, const char *key, const char *type)
{
	if (printer->is_json) {
		printer->item = json_append_object(printer->line, key);
		printer_add_text(printer, "type", type);
		return;
	}
	write_string(printer, printer->is_in_item ? " } {" : " {");
	printer_add_flag(printer, type, type != nullptr);
	printer->is_in_item = true;
}

static void format_hex_byte(char *out, uint8_t byte)
{
	out[0] = hex_digits[byte >> 4];
	out[1] = hex_digits[byte & 0xf];
}

static void write_hex_row(struct printer *printer, size_t offset, const uint8_t *bytes, size_t size)
{
	char hex[3 * HEX_ROW_SIZE + 1] = "", text[HEX_ROW_SIZE + 1] = "";

	memset(hex, ' ', sizeof(hex) - 1);
	for (size_t i = 0; i < size; i++) {
		format_hex_byte(hex + 3 * i, bytes[i]);
		text[i] = (char)(isascii(bytes[i]) && isprint(bytes[i]) ? bytes[i] : '.');
	}
	fprintf(printer->out, "\t%06zx  %s %s\n", offset, hex, text);
}

static void end_object(struct printer *printer, const uint8_t *payload, size_t size)
{
	if (size > 0) {
		char *hex = memory_reallocate(nullptr, size, 2);

		for (size_t i = 0; i < size; i++)
			format_hex_byte(hex + 2 * i, payload[i]);
		json_set_member(printer->line, "payload", json_stringn_nocheck(hex, 2 * size));
		free(hex);
	}
	json_write_value(printer->line, 0, "\n", printer->out);
}

void printer_end_line(struct printer *printer, const uint8_t *payload, size_t size)
{
	if (!printer->should_print_payload)
		size = 0;
	if (printer->is_json) {
		end_object(printer, payload, size);
	} else {
		write_string(printer, printer->is_in_item ? " }\n" : "\n");
		for (size_t offset = 0; offset < size; offset += HEX_ROW_SIZE)
			write_hex_row(printer, offset, payload + offset,
				      MIN(HEX_ROW_SIZE, size - offset));
	}
	printer->is_in_item = false;
}
