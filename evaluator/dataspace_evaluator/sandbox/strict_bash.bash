# Makes a script fail if a command fails in one of its substitutions, and waits for its output.
#
# This file is run as a program to supervise the script, and the script also sources it for the
# functions that `strict_bash.py` has added calls to. It needs bash 4.1 or later. Every process of the
# script inherits descriptor 187, a pipe on which it reports to the supervisor.
#
# These variables are set above:
#   _ds_traces         is set if `set -x` was on; it is off while this file is read
#   _ds_shell_flags    the options that bash runs the script with
#   _ds_outputs        the directories that hold the script's outputs
#   _ds_predicate      matches a command for which status 1 is an answer, and not a failure
#   _ds_catches_sigpipe  matches a program that reports a closed pipe like any other error
#   _ds_has_fifos      is set if the script makes named pipes

_ds_grace=5        # Seconds that the script's other processes have to end, once it has ended.
_ds_failed_with_1=121  # Status 1 of a nested subshell, where it must not be taken for an answer.

# Finding the processes that are left

# Read one message from descriptor $1, waiting at most $2 seconds, or for ever if that is empty.
# Return 1 at the end of the pipe and 2 on a timeout. A `read` that times out can lose a byte, so
# messages start with spare spaces.
_ds_receive() {
    local IFS=' ' spare status=0
    read -r -u "$1" -N 1 ${2:+-t "$2"} spare || status=$?
    ((status == 0)) || return $((status > 128 ? 2 : 1))
    read -r -u "$1" _ds_message _ds_argument
}

# List the processes whose descriptor $1 is the pipe that we read on descriptor $2.
_ds_list_processes() {
    local IFS=' ' flags=$- paths path line fields
    set +f
    paths=(/proc/[0-9]*) _ds_parent=() _ds_state=()
    [[ $flags != *f* ]] || set -f
    for path in "${paths[@]}"; do
        [[ $path/fd/$1 -ef /proc/self/fd/$2 ]] && read -r line 2>/dev/null <"$path/stat" || continue
        fields=(${line##*) })
        _ds_state[${path#/proc/}]=${fields[0]} _ds_parent[${path#/proc/}]=${fields[1]}
    done
}

# Set _ds_role to that of process $1 or of its nearest ancestor: writer, reader, job or nothing.
_ds_find_role() {
    local pid=$1
    while [[ -z ${_ds_roles[pid]-} && -n ${_ds_parent[pid]-} ]]; do pid=${_ds_parent[pid]}; done
    _ds_role=${_ds_roles[pid]-}
}

# The supervisor

_ds_has_output_open() {
    local directory line arguments=
    while IFS= read -r -d '' line; do arguments+="$line "; done <"/proc/$1/cmdline"
    for directory in "${_ds_outputs[@]}"; do
        [[ " $arguments" == *[\ =\>]"$directory/"* ]] && return
        while read -r line; do
            [[ $line == l?w*" -> $directory/"* ]] && return
        done < <(QUOTING_STYLE=literal command -p ls -l "/proc/$1/fd")
    done
    return 1
}

_ds_works_in_output() (
    cd -P "/proc/$1/cwd" || return
    for directory in "${_ds_outputs[@]}"; do [[ $PWD/ == "$directory/"* ]] && return; done
)

# Take in messages until the script has exited, or with $1, until none comes for that many seconds.
_ds_listen() {
    while _ds_receive 0 "$1" || return; do
        case $_ds_message in
        exit) _ds_status=$_ds_argument && return ;;
        failure) : "${_ds_failure:=$_ds_argument}" ;;
        note) echo "$_ds_argument" ;;
        *) _ds_roles[_ds_argument]=$_ds_message ;;
        esac
    done
}

# Wait for each `>(...)`, and briefly for anything else that may matter. Kill the rest, since a
# daemon may hold a `>(...)` open. Fail if it was still writing an output.
_ds_finish() {
    local deadline=$((SECONDS + _ds_grace)) pid others is_unsettled unfinished
    _ds_parent=()
    while _ds_listen 0.05; (($? == 2)) && [[ -z $_ds_failure ]]; do
        # The list is from before those messages were read, so every sleeping process has reported.
        others=() is_unsettled= unfinished=
        for pid in "${!_ds_parent[@]}"; do
            _ds_find_role "$pid"
            [[ $_ds_role == writer ]] && continue
            others+=("$pid")
            if [[ $_ds_role == job ]] || _ds_has_output_open "$pid"; then
                unfinished=1
            elif _ds_works_in_output "$pid"; then
                is_unsettled=1
                [[ ${_ds_state[pid]} == [RD] ]] && unfinished=1
            elif [[ $_ds_role == reader || ${_ds_state[pid]} == [RD] ]]; then
                is_unsettled=1
            fi
        done
        if ((SECONDS >= deadline)) || [[ -z $unfinished$is_unsettled ]]; then
            if [[ $unfinished ]]; then
                echo "the script ended while a background job could still write to an output;" \
                    'end it with `wait`, or `kill` the job'
                return 1
            fi
            # All are halted first, so that none sees another die and reports a failure.
            ((${#others[@]})) && kill -STOP "${others[@]}"
            ((${#others[@]})) && kill -KILL "${others[@]}"
        fi
        _ds_list_processes 187 0
    done
    return 0
}

_ds_watch() {
    unset TMOUT
    _ds_status=137 _ds_failure= _ds_roles=()
    _ds_listen
    if ((_ds_status)) || [[ $_ds_failure ]]; then
        _ds_listen 0.2  # A `>(tee ...)` may still hold the end of the log.
    else
        _ds_finish || _ds_status=1
    fi
    return "${_ds_failure:-$_ds_status}"
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
    # Our own stderr is discarded, or bash would announce each signal in the script's log.
    exec 3>&1 4>&2 2>/dev/null
    shopt -s lastpipe
    { "$BASH" "$@" 187>&1 >&3 2>&4 3>&- 4>&-; echo "  exit $?"; } | _ds_watch >&4
    exit
elif ! { : >&187; } 2>/dev/null; then
    # Someone ran `bash $script` in `dataspace shell`.
    [[ $_ds_traces ]] && _ds_shell_flags+=(-x)
    exec "$BASH" -p "${BASH_SOURCE[0]}" ${_ds_shell_flags+"${_ds_shell_flags[@]}"} "$0" "$@"
fi

# Functions for the script

# Calls go through this variable, so that a function which is exported to another shell skips them.
_ds=_ds_call
_ds_call() { "_ds_$1" "${@:2}"; }
_ds_script=$0
_ds_errexit=1  # Bash clears -e in `$(...)`, so the script's `set` commands also set this.
_ds_answers=   # Has `y` for each command of the current pipeline that may answer with status 1.
_ds_handled=   # Is set while a command runs whose status the script goes on to read.

_ds_send() { builtin echo "  $*" >&187 || :; }

# Start a substitution on line $1. With $2 `report`, a failure ends the script. With `return`, it
# ends only the substitution, whose status the script sees. With `chained`, it is reported even
# though bash ignores -e here. $3 is the role of a process substitution.
_ds_enter() {
    local IFS=' ' is_handled=$_ds_handled
    unset _ds_allow_1
    [[ -z ${3-} ]] || _ds_send "$3" "$BASHPID"
    [[ ${3-} != writer || -z ${_ds_awaited-} ]] || builtin echo "  $BASHPID" >&"$_ds_awaited" || :
    if [[ $2 == ignore || -z $_ds_errexit ]]; then
        [[ -z ${_ds_shell-} ]] || trap - ERR
        return 0
    fi
    _ds_line=$1 _ds_mode=$2 _ds_shell=$BASHPID _ds_answers= _ds_excused= _ds_is_checked=
    _ds_handled= _ds_own_role=${3:-${_ds_own_role-}}
    set +e -E
    # Bash runs no ERR trap under `if` or `||`, however many function calls away that is.
    trap _ds_is_checked=1 ERR
    builtin false
    local statuses='"$?" "${PIPESTATUS[@]}"'
    trap "{ _ds_on_error \"\$BASH_COMMAND\" \"\${BASH_SOURCE[0]-}\" $statuses; } 2>/dev/null" ERR
    # A script that reads the substitution's status must get an answer such as grep's as it is.
    [[ $2 != return || -z $is_handled ]] || return 0
    if [[ $_ds_is_checked || $2 == chained ]]; then
        trap "{ _ds_on_exit $statuses; } 2>/dev/null" EXIT
        _ds_allow_1=("$BASH" -c '"$@" || (($? == 1))' -)
    fi
}

# Take a failed command's text, its file, its status and its PIPESTATUS. Exit unless it is excused.
_ds_on_error() {
    local command=$1 source=$2 status=$3
    shift 3
    # Code from another file was not written for these checks, so only its result counts.
    [[ $_ds_errexit && -z $_ds_handled && $source == "$_ds_script" ]] || return 0
    if [[ $command == *_ds_statuses* ]]; then
        return 0  # This only repeats a status that has been checked.
    elif [[ $# == 1 && $_ds_excused == "$status $command" ]]; then
        _ds_answers=y  # A function has passed on the status of its last pipeline.
    elif [[ $# == 1 && $command != "( "* ]]; then
        if _ds_has_no_reader && ([[ $command =~ $_ds_catches_sigpipe ]]); then
            trap - EXIT
            exit 141
        fi
        ([[ $command =~ $_ds_predicate ]]) && _ds_answers=y || _ds_answers=n
    fi
    _ds_check_pipeline "$@"
    _ds_excused="$status $command"
}

# The writing end of a pipe polls as readable only once its reader has gone. A `>(...)` is run for
# what it writes elsewhere.
_ds_has_no_reader() { [[ $_ds_own_role != writer && -p /dev/stdout ]] && read -t 0 <&1; }

# Take the substitution's status and PIPESTATUS. No ERR trap runs for `exit` or before `&&`.
_ds_on_exit() {
    local IFS=' ' status=$1
    shift
    [[ $status != 0 && $_ds_errexit ]] || return 0
    [[ " $* 141 " == *" $status "* ]] || _ds_fail "$status"
    _ds_check_pipeline "$@"
    exit 0
}

_ds_check_pipeline() {
    local index=0 status failure=
    [[ -o pipefail ]] || { index=$(($# - 1)) && shift "$index"; }
    for status; do
        case $status${_ds_answers:index:1} in
        0* | 1y | 141*) ;;
        *) failure=$status ;;
        esac
        index=$((index + 1))
    done
    [[ -z $failure ]] || _ds_fail "$failure"
}

_ds_fail() {
    local IFS=' ' status=$1
    trap - EXIT
    [[ $BASHPID == "$_ds_shell" ]] || exit $((status == 1 ? _ds_failed_with_1 : status))
    ((status != _ds_failed_with_1)) || status=1
    _ds_send note "${_ds_script##*/}: line $_ds_line: a command in a substitution failed with" \
        "status $status; if that is expected, follow it with \`|| true\`"
    if [[ $_ds_mode != return ]]; then
        _ds_send failure "$status"
        [[ /proc/$$/fd/187 -ef /proc/self/fd/187 ]] && kill "$$"
    fi
    exit "$status"
}

# Stand in for the ERR trap before `&&`, where bash runs none. Return the status that is given.
_ds_check() {
    [[ $1 != 0 && $_ds_errexit && ${_ds_shell-} == "$BASHPID" ]] || return "$1"
    _ds_check_pipeline "${@:2}"
    _ds_answers=y
    return "$1"
}

# Come before and after an `eval` on line $1, whose code is $3. No calls can be added to that code,
# so its substitutions inherit a trap. $2 is any trap that is set already.
_ds_begin_eval() {
    local code=$3
    [[ -z $2 && $_ds_errexit && ($code == *[\$\<\>]\(* || $code == *\`*) ]] || return 0
    _ds_line=$1 _ds_evaluator=$BASHPID _ds_evaluated=$code _ds_flags=$-
    set -E
    local arguments='"$BASH_COMMAND" "${BASH_SOURCE[0]-}" "$?" "${PIPESTATUS[@]}"'
    trap "{ _ds_on_eval_error $arguments; } 2>/dev/null" ERR
}

_ds_end_eval() {
    [[ ${_ds_evaluator-} == "$BASHPID" ]] || return 0
    _ds_evaluator=
    [[ $(trap -p ERR) != *_ds_on_eval_error* ]] || trap - ERR
    [[ $_ds_flags == *E* ]] || set +E
}

# A trap cannot tell which commands a pipeline has. So status 1 passes if any might answer with it.
_ds_on_eval_error() {
    local IFS=$'\n' part
    [[ $BASHPID != "$_ds_evaluator" && $_ds_evaluated != *'set +e'* ]] || return 0
    _ds_shell=$BASHPID _ds_mode=report _ds_excused=${_ds_excused-} _ds_own_role=${_ds_own_role-}
    while read -r part; do
        if ([[ ${part#"${part%%[! ]*}"} =~ $_ds_predicate ]]); then
            [[ $3 != 1 || $1 != *[\(\`]* ]] || return 0
            printf -v _ds_answers 'y%.0s' "$@"
        fi
    done <<<"${_ds_evaluated//[|(;\`]/$IFS}"
    _ds_on_error "$@"
}

# Note background job $1. $2 is `job` if it may write an output. $3 is `y` if status 1 is an answer
# from it, `n` if that is a failure, and empty if its status does not matter.
_ds_job() {
    local IFS=' '
    [[ -z $2 ]] || _ds_send job "$1"
    [[ -z $2$_ds_has_fifos ]] || _ds_needed[$1]=1
    # This is called for each part of `a && b &`.
    [[ -z $3 || ${_ds_jobs[$1]-} == "$BASHPID"y ]] || _ds_jobs[$1]=$BASHPID$3
}

# Stop checking these jobs, or all of them: the script kills them, or asks for their status itself.
_ds_forget() {
    local pid
    (($#)) || _ds_jobs=()
    for pid; do
        case $pid in
        %*) _ds_jobs=() ;;
        [1-9]*) [[ $pid == *[!0-9]* ]] || unset "_ds_jobs[pid]" ;;
        esac
    done
}

# Come before `wait`, which ignores the failure of every job but the last that it is given.
_ds_wait() {
    local IFS=' ' pid
    (($#)) && _ds_forget "${@: -1}" || set -- ${_ds_jobs[@]+"${!_ds_jobs[@]}"}
    for pid; do _ds_check_job "$pid" || return; done
}

# Come last, with the script's status. A job that fed an output or a named pipe may have failed.
_ds_end() {
    local IFS=' ' pid
    (($1 == 0)) || return "$1"
    for pid in ${_ds_needed[@]+"${!_ds_needed[@]}"}; do
        builtin kill -0 "$pid" || _ds_check_job "$pid" || return
    done
}

# Wait for job $1, and fail if it did. One that was asked to stop has not failed.
_ds_check_job() {
    [[ $1 && $1 != *[!0-9]* && ${_ds_jobs[$1]-} == "$BASHPID"[yn] ]] || return 0
    local answer=${_ds_jobs[$1]: -1} status=0
    builtin wait "$1" || status=$?
    _ds_forget "$1"
    case $status$answer in
    0? | 1y | 129? | 130? | 141? | 143?) return 0 ;;
    127?) _ds_knows_job "$1" || return 0 ;;
    esac
    [[ $_ds_errexit ]] || return 0
    _ds_send note "a background job failed with status $status; if that is expected, write" \
        '`command || true &`'
    return "$status"
}

# `wait` also gives 127 for a job that bash has forgotten, and only then complains.
_ds_knows_job() {
    { builtin wait "$1" 2>&9 || ! read -t 0 -u 9; } 9<> <(:)
}

# Come before and after pipeline number $1, which has a `>(...)`. All its processes inherit a new
# pipe, which therefore ends when they have.
_ds_begin() {
    local reader
    exec {reader}< <(:)
    exec {_ds_awaited}>"/dev/fd/$reader"
    _ds_readers[$1]=$reader _ds_writers[$1]=$_ds_awaited
}

_ds_await() {
    local reader=${_ds_readers[$1]-} writer=${_ds_writers[$1]-} pid may_be_stuck is_busy
    local _ds_roles=()
    [[ $reader ]] || return 0
    exec {writer}>&-
    _ds_readers[$1]= _ds_awaited=
    while :; do
        _ds_receive "$reader" 0.5 && _ds_roles[_ds_message]=writer && continue
        (($? == 2)) || break
        # A daemon that the pipeline started may keep a `>(...)` waiting for input.
        _ds_list_processes "$writer" "$reader"
        # One that writes to a named pipe may be waiting for the script's next command.
        may_be_stuck=$_ds_has_fifos is_busy=
        for pid in "${!_ds_parent[@]}"; do
            _ds_find_role "$pid"
            [[ $_ds_role ]] || may_be_stuck=1
            [[ ${_ds_state[pid]} != [RD] ]] || is_busy=${is_busy:-$_ds_role}
        done
        [[ -z $may_be_stuck || $is_busy ]] || break
    done
    exec {reader}<&-
}

[[ -z $_ds_traces ]] || set -x
