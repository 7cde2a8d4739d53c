# Completion for the vpipe program that this file is named after. It reads the program's --help,
# so that it has no list of options.

function __vpipe_complete_operand --description 'Offer these prefixes after NAME='
    set -l name (commandline -ct | string match -r '^[^-=][^=]*=')
    or return
    printf '%s\n' $name$argv
end

function __vpipe_complete_group --description 'Offer interfaces after GROUP%'
    set -l group (commandline -ct | string replace -r '^--[a-z]*=' '' | string match -r '^.*%')
    and printf '%s\n' $group(__fish_print_interfaces)
end

function __vpipe_complete_address --description 'Offer the path of a socket, once there is a /'
    set -l path (commandline -ct | string replace -r '^--[a-z]*=' '' | string match '*/*')
    and __fish_complete_path $path
end

function __vpipe_complete_command --description 'Complete the command after --'
    set -l words (commandline -opc)
    set -l dashes (contains -i -- -- $words)
    or return
    set -e words[1..$dashes]
    complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
end

set -l program (status basename | string replace .fish '')
set -l help ($program --help 2>/dev/null)

for line in $help
    string match -qr '^  (-(?<letter>.),|   ) --(?<name>[a-z-]+)( (?<value>\S+)|\[\S+)?  +(?<description>.*)' -- $line
    or continue
    set -l option -c $program -l $name -d $description
    test -n "$letter"; and set -a option -s $letter
    switch "$value"
        case ''
            complete $option
        case FILE
            complete $option -rF
        case 'DIR*'
            complete $option -xa '(__fish_complete_directories)'
        case COMMAND
            complete $option -xa '(__fish_complete_command)'
        case HOSTS
            complete $option -xa '(__fish_print_hostnames)'
        case ADDR
            complete $option -xa '(__vpipe_complete_address)'
        case INTERFACE
            complete $option -xa '(__fish_print_interfaces)'
        case '*%INTERFACE*'
            complete $option -xa '(__vpipe_complete_group)'
        case '*'
            complete $option -xa "$(string match -ar '[a-z]+' -- $value | string join ' ')"
    end
end

switch "$help"
    case '*HOSTS*'
        complete -c $program -a '(__fish_complete_command)'
    case '*listen:ADDR*'
        complete -c $program -a '(__vpipe_complete_operand exec: listen: connect:)'
    case '*SOURCE*'
        complete -c $program -a '(__vpipe_complete_operand exec:)'
    case '*SINK*'
        complete -c $program -a '(__vpipe_complete_operand exec: connect:)'
end
complete -c $program -a '(__vpipe_complete_command)'
