# bash and fish load a completion by the name of its program; zsh reads the names from the file.

BASH_COMPLETIONS ?= $(DATADIR)/bash-completion/completions
FISH_COMPLETIONS ?= $(DATADIR)/fish/vendor_completions.d
ZSH_COMPLETIONS ?= $(DATADIR)/zsh/site-functions

INSTALLED_DATA += completions/vpipe.zsh:$(ZSH_COMPLETIONS)/_vpipe \
	$(foreach name,$(notdir $(PROGRAMS)),completions/vpipe.bash:$(BASH_COMPLETIONS)/$(name) \
		completions/vpipe.fish:$(FISH_COMPLETIONS)/$(name).fish)
DEBIAN_CHECK += bash-completion fish zsh
