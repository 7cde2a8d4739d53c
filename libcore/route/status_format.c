#include "route/status_format.h"

#include <inttypes.h>
#include <string.h>

#include "base/byte_queue.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

constexpr size_t MAX_COLUMN_COUNT = 10;
constexpr int SHORT_ID_LENGTH = 8;

enum cell_style { CELL_PLAIN, CELL_SIZE, CELL_PATH };

struct status_column {
	const char *heading;
	const char *key;
	enum cell_style style;
};

PRINTF_LIKE(2, 3) static void append_format(struct byte_queue *output, const char *format, ...)
{
	char *text = TEXT_FORMAT_VARARGS(format);

	byte_queue_push_copy(output, (const uint8_t *)text, strlen(text));
	free(text);
}

static char *drain_to_string(struct byte_queue *output)
{
	char *text = memory_allocate_zeroed(output->size + 1, 1);

	byte_queue_read_bytes(output, (uint8_t *)text, output->size);
	byte_queue_clear(output);
	return text;
}

static char *format_scalar(const json_t *value, enum cell_style style)
{
	uint64_t number = (uint64_t)json_integer_value(value);

	if (json_is_string(value))
		return text_escape(json_string_value(value));
	if (json_is_integer(value))
		return style == CELL_SIZE ? text_copy(units_format_size(number).text)
					  : text_format("%" PRIu64, number);
	return text_copy("-");
}

/* Returns the heading if `row` is nullptr. */
static char *format_cell(const json_t *row, const struct status_column *column)
{
	if (!row)
		return text_copy(column->heading);
	const json_t *value = json_object_get(row, column->key), *item;
	struct byte_queue output;
	size_t index;

	if (json_array_size(value) == 0)
		return format_scalar(value, column->style);
	byte_queue_init(&output);
	json_array_foreach (value, index, item) {
		char *text = format_scalar(item, column->style);

		append_format(&output, "%s%.*s", index ? "," : "",
			      column->style == CELL_PATH ? SHORT_ID_LENGTH : -1, text);
		free(text);
	}
	return drain_to_string(&output);
}

static void update_column_widths(int *widths, const json_t *row,
				 const struct status_column *columns)
{
	for (size_t i = 0; columns[i].heading; i++) {
		char *text = format_cell(row, &columns[i]);

		widths[i] = MAX(widths[i], (int)strlen(text));
		free(text);
	}
}

static void append_row(struct byte_queue *output, const json_t *row,
		       const struct status_column *columns, const int *widths)
{
	for (size_t i = 0; columns[i].heading; i++) {
		char *text = format_cell(row, &columns[i]);

		if (columns[i + 1].heading)
			append_format(output, "%-*s  ", widths[i], text);
		else
			append_format(output, "%s\n", text);
		free(text);
	}
}

static void append_table(struct byte_queue *output, const json_t *status, const char *title,
			 const struct status_column *columns)
{
	const json_t *rows = json_object_get(status, title), *row;
	int widths[MAX_COLUMN_COUNT] = {};
	size_t index;

	append_format(output, "\n%s: %zu\n", title, json_array_size(rows));
	if (json_array_size(rows) == 0)
		return;
	update_column_widths(widths, nullptr, columns);
	json_array_foreach (rows, index, row)
		update_column_widths(widths, row, columns);
	append_row(output, nullptr, columns, widths);
	json_array_foreach (rows, index, row)
		append_row(output, row, columns, widths);
}

char *status_format_tables(const json_t *status)
{
	static const struct status_column links[MAX_COLUMN_COUNT] = {
		{ "LINK", "link", CELL_PLAIN },   { "KIND", "kind", CELL_PLAIN },
		{ "STATE", "state", CELL_PLAIN }, { "NODE", "node", CELL_PLAIN },
		{ "IN", "bytes_in", CELL_SIZE },  { "OUT", "bytes_out", CELL_SIZE },
		{ "ID", "id", CELL_PLAIN },       { "ADDRESS", "address", CELL_PLAIN },
	};
	static const struct status_column routes[MAX_COLUMN_COUNT] = {
		{ "NAME", "name", CELL_PLAIN }, { "KIND", "kind", CELL_PLAIN },
		{ "LINK", "link", CELL_PLAIN }, { "MEMBERS", "members", CELL_PLAIN },
		{ "PATH", "path", CELL_PATH },
	};
	static const struct status_column pipes[MAX_COLUMN_COUNT] = {
		{ "NAME", "name", CELL_PLAIN },       { "ORIGIN", "origin", CELL_PLAIN },
		{ "STATE", "state", CELL_PLAIN },     { "BYTES", "bytes", CELL_SIZE },
		{ "HOLDERS", "holders", CELL_PLAIN }, { "FROM", "from", CELL_PLAIN },
		{ "TO", "to", CELL_PLAIN },           { "BLOCKED-BY", "blocked_by", CELL_PLAIN },
		{ "UUID", "uuid", CELL_PLAIN },
	};
	const json_t *relay = json_object_get(status, "relay");
	char *node = format_scalar(json_object_get(relay, "node"), CELL_PLAIN);
	char *id = format_scalar(json_object_get(relay, "id"), CELL_PLAIN);
	struct byte_queue output;

	byte_queue_init(&output);
	append_format(&output, "relay %s %s\n", node, id);
	append_table(&output, status, "links", links);
	append_table(&output, status, "routes", routes);
	append_table(&output, status, "pipes", pipes);
	free(node);
	free(id);
	return drain_to_string(&output);
}

/* Escapes quotes, backslashes and HTML entities, which Graphviz interprets in a label. */
static void append_dot_label(struct byte_queue *output, const json_t *object, const char *key,
			     enum cell_style style)
{
	char *text = format_scalar(json_object_get(object, key), style);

	for (const char *cursor = text; *cursor; cursor++)
		if (*cursor == '&')
			append_format(output, "&amp;");
		else
			append_format(output, "%s%c", *cursor == '"' || *cursor == '\\' ? "\\" : "",
				      *cursor);
	free(text);
}

static bool has_string_value(const json_t *object, const char *key, const char *expected)
{
	const char *value = json_string_value(json_object_get(object, key));

	return value && strcmp(value, expected) == 0;
}

static json_int_t get_integer(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static const char *get_dot_shape(const json_t *link)
{
	if (has_string_value(link, "kind", "relay"))
		return "box";
	return has_string_value(link, "kind", "group") ? "hexagon" : "ellipse";
}

static void append_dot_link(struct byte_queue *output, const json_t *link)
{
	bool has_node = json_is_string(json_object_get(link, "node"));

	append_format(output, "\t\"link %lld\" [shape=%s, label=\"", get_integer(link, "link"),
		      get_dot_shape(link));
	append_dot_label(output, link, has_node ? "node" : "address", CELL_PLAIN);
	append_format(output, "\\n");
	append_dot_label(output, link, "kind", CELL_PLAIN);
	append_format(output, "\"];\n\trelay -> \"link %lld\" [dir=none, style=%s, label=\"",
		      get_integer(link, "link"),
		      has_string_value(link, "state", "up") ? "solid" : "dashed");
	append_dot_label(output, link, "bytes_in", CELL_SIZE);
	append_format(output, " in, ");
	append_dot_label(output, link, "bytes_out", CELL_SIZE);
	append_format(output, " out\"];\n");
}

static void append_dot_route(struct byte_queue *output, const json_t *route, size_t index)
{
	size_t path_length = json_array_size(json_object_get(route, "path"));

	append_format(output, "\t\"route %zu\" [shape=note, label=\"", index);
	append_dot_label(output, route, "name", CELL_PLAIN);
	append_format(output, "\"];\n\t\"link %lld\" -> \"route %zu\" [style=dotted",
		      get_integer(route, "link"), index);
	if (path_length > 1)
		append_format(output, ", label=\"%zu relays\"", path_length);
	append_format(output, "];\n");
}

static void append_dot_pipe(struct byte_queue *output, const json_t *pipe)
{
	const char *colour = has_string_value(pipe, "state", "blocked") ? "red" : "blue";
	const json_t *egress_link;
	size_t index;

	append_format(output, "\t\"link %lld\" -> { ", get_integer(pipe, "from"));
	json_array_foreach (json_object_get(pipe, "to"), index, egress_link)
		append_format(output, "\"link %lld\" ", json_integer_value(egress_link));
	append_format(output, "%s} [color=%s, fontcolor=%s, label=\"", index == 0 ? "relay " : "",
		      colour, colour);
	append_dot_label(output, pipe, "name", CELL_PLAIN);
	append_format(output, " (");
	append_dot_label(output, pipe, "state", CELL_PLAIN);
	append_format(output, ")\"];\n");
}

char *status_format_dot(const json_t *status)
{
	struct byte_queue output;
	const json_t *item;
	size_t index;

	byte_queue_init(&output);
	append_format(&output,
		      "digraph relay {\n\trankdir=LR;\n\trelay [shape=box, style=bold, label=\"");
	append_dot_label(&output, json_object_get(status, "relay"), "node", CELL_PLAIN);
	append_format(&output, "\"];\n");
	json_array_foreach (json_object_get(status, "links"), index, item)
		append_dot_link(&output, item);
	json_array_foreach (json_object_get(status, "routes"), index, item)
		append_dot_route(&output, item, index);
	json_array_foreach (json_object_get(status, "pipes"), index, item)
		append_dot_pipe(&output, item);
	append_format(&output, "}\n");
	return drain_to_string(&output);
}
