# Format, warnings, static analysis and layering rules. A file is checked again only when
# it, or a header that it includes, has changed.

FILES := $(shell find $(wildcard .ci cmd completions demo libcore man packaging tests) -type f \
	! -path '*/corpus/*' ! -path '*/golden/*')

LINTED = $(BUILD)/lint
C_FILES = $(filter %.c %.h,$(FILES))
SCRIPTS = $(sort $(filter %.bash %.bats %.sh,$(FILES)) \
	$(shell grep -lIE '^.!/.*\<(ba)?sh$$' /dev/null $(FILES)))
ENGINE_FILES = $(filter $(addprefix libcore/,pipe/%.c link/%.c group/%.c route/%.c session/%.c fanout/%.c),$(FILES))
PAGES = $(filter $(MANUALS),$(FILES))

# A tenth of the analyzer's usual budget for a function, which keeps CI short.
TIDY_FLAGS = -Xclang -analyzer-config -Xclang max-nodes=20000
LINT_CPPFLAGS = $(PROJECT_CPPFLAGS) -Itests $(FUSE_CPPFLAGS)

.PHONY: lint lint-all lint-format lint-warnings lint-includes lint-engines lint-manuals format

lint: | $(AFTER_DEPS)
	@$(MAKE) $(PARALLEL) -s -k -Otarget lint-all

lint-all: lint-format lint-warnings lint-includes lint-engines lint-manuals \
	$(patsubst %.c,$(LINTED)/%.tidy,$(filter %.c,$(FILES))) $(SCRIPTS:%=$(LINTED)/%.shellcheck)

lint-format:
	$(if $(C_FILES),clang-format-22 --dry-run --Werror $(C_FILES))

lint-warnings: $(patsubst %.c,$(LINTED)/%.o,$(filter %.c,$(FILES)))

lint-includes:
	tests/lint/includes $(filter libcore/%,$(C_FILES))
	tests/lint/cycles $(filter libcore/%,$(C_FILES))

lint-engines: $(ENGINE_FILES:%.c=$(LINTED)/%.o)
	tests/lint/engines $^

lint-manuals:
	$(if $(PAGES),tests/lint/manuals $(PAGES))

# gcc gives some warnings only when it optimises. clang's come through clang-tidy.
$(LINTED)/%.o: %.c Makefile
	@mkdir -p $(@D)
	gcc $(LINT_CPPFLAGS) $(PROJECT_CFLAGS) -O2 -Werror -MMD -MP -c -o $@ $<

$(LINTED)/%.tidy: %.c $(LINTED)/%.o .clang-tidy
	clang-tidy-22 --quiet $< -- $(LINT_CPPFLAGS) $(PROJECT_CFLAGS) $(TIDY_FLAGS) -fno-caret-diagnostics
	touch $@

# shellcheck treats the tests of a bats file as subshells that try to share variables.
$(LINTED)/%.bats.shellcheck: SHELLCHECK_FLAGS = --exclude=SC2030,SC2031

$(LINTED)/%.shellcheck: % $(filter %.bash,$(SCRIPTS))
	@mkdir -p $(@D)
	shellcheck --external-sources --source-path=SCRIPTDIR $(SHELLCHECK_FLAGS) $<
	touch $@

format:
	clang-format-22 -i $(C_FILES)
