"""The options of sbatch, most of which srun has too."""

# In both lists, a letter before a colon is the option's short spelling.
_WITH_A_VALUE = """
    A:account acctg-freq a:array batch bb bbf b:begin D:chdir cluster-constraint M:clusters comment C:constraint
    container container-id S:core-spec cores-per-socket cpu-freq cpus-per-gpu c:cpus-per-task deadline delay-boot
    d:dependency m:distribution e:error x:exclude export export-file extra B:extra-node-info gid gpu-bind gpu-freq
    G:gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint i:input J:job-name kill-on-invalid-dep
    L:licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network F:nodefile
    w:nodelist N:nodes n:ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode o:output
    p:partition power prefer priority profile q:qos reservation segment signal sockets-per-node switches
    tasks-per-node thread-spec threads-per-core t:time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey
    wrap
"""
_WITHOUT_A_VALUE = """
    contiguous exclusive get-user-env H:hold ignore-pbs nice k:no-kill no-requeue oom-kill-step O:overcommit
    s:oversubscribe parsable propagate Q:quiet reboot requeue spread-job stepmgr test-only use-min-nodes v:verbose
    W:wait
"""

TAKES_VALUE = {
    **{entry.rpartition(":")[2]: True for entry in _WITH_A_VALUE.split()},
    **{entry.rpartition(":")[2]: False for entry in _WITHOUT_A_VALUE.split()},
}
"""Whether each option takes a value, by its long name."""

BY_LETTER = dict(entry.split(":") for entry in (_WITH_A_VALUE + _WITHOUT_A_VALUE).split() if ":" in entry)
"""The long name of each option that has a short spelling, by its letter."""
