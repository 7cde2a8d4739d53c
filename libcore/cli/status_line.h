/* One line that is redrawn in place on the terminal of stderr, which other programs share. */
#pragma once

/* Zero-initialize it. */
struct status_line {
	int width;
	bool is_resizing; /* the last two measurements of `width` differ */
	int drawn_width;  /* 0 if there is nothing to erase */
};

/* Whether stderr is a terminal that can erase a line. */
bool status_line_is_supported();

/*
 * Tries to take the lock that keeps other vpipe programs from drawing. It fails in the background,
 * while a pager or a password prompt uses the terminal, or if another vpipe program draws or prints
 * there.
 */
[[nodiscard]] bool status_line_acquire_terminal(struct status_line *line);

/* Erases the line, and keeps other vpipe programs from drawing until this one exits. */
void status_line_inhibit_drawing(struct status_line *line);

/* Measures and returns the width of the terminal. */
int status_line_update_width(struct status_line *line);

/* `text` must fill that width exactly, so that another program's output starts on a new line. */
void status_line_draw_text(struct status_line *line, const char *text);
void status_line_erase_text(struct status_line *line);
