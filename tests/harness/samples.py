"""Valid input for each of the dialects' readers, which uses as much of its grammar as it can."""

from pathlib import Path

_EXAMPLES = Path(__file__).parents[2] / "examples"

SITE = """\
create queue long queue_type = Execution, enabled = True, started = True
set queue long resources_max.walltime = 48:00:00, resources_default.mem = 1gb
create queue idle enabled = True, max_slots = 4
create queue route queue_type = Route, route_destinations = long, enabled = True
set server resources_available.matlab = 4, access_lists.staff = "ana,@lab"
"""
JOBS = ("-l nodes=1:ppn=2,walltime=1:00:00", "-h -N held", "-h -t 1-9", "-W depend=on:1", "-q idle")
"""What the site has to begin with: job 1 runs, 2 to 4 are held, and 5 is queued."""

PBS_OPTIONS = (
    "-N name -A account -P project -p -10 -r n -j oe -k oe -K 5 -h",
    "-l nodes=1:ppn=2:gpus=1:shared:fast+n02:ppn=4,walltime=1:00:00,mem=1.5gb,pmem=100mb",
    "-l procs=3,cput=10:00,vmem=2gb,file=1g,feature=fast,matlab=2,gres=matlab:1",
    "-l ncpus=2,host=n01,naccesspolicy=singlejob,prologue=/no/such,nice=5",
    "-l select=2:ncpus=2:mem=1gb:mpiprocs=2:ompthreads=1+1:ngpus=1:fast=true,place=free:excl",
    "-t 1,5,10-20:2%3 -q long@head -a 203001021200.30",
    "-J 0-9:2%2 -R oe -k doe -o out.^array_index^ -W max_run_subjobs=2,block=false",
    "-W depend=afterok:1:2.head,afteranyarray:3[][2],beforeok:4 -W umask=022",
    "-W depend=synccount:1 -W stagein=a@head:/b,c@head:d,stageout=e@head:f",
    "-v A,B=1,C='x,y' -V -F 'one two' -S /no/shell@head,/no/other -d /tmp -w /tmp",
    "-o head:/out/put -e err/ -m abe -M ana@example.org,ben -n -c n -f",
)
SGE_OPTIONS = (
    "-N name -A account -P project -p -10 -r y -j y -h -notify -cwd -terse",
    "-l h_rt=1:00:00,s_rt=0:50:0,h_vmem=1.5G,mf=100M,h_cpu=60,s_stack=8m,gpu=1,matlab=1",
    "-l hostname=n0[12]|!(n01&n*),arch=lx-amd64,excl=true,q=batch -soft -l fast -q long",
    "-pe smp 2-4,6 -q batch@n01,long@@allhosts,b* -R y",
    "-pe mpi 4- -l h_rss=1G -w e -now n -sync n",
    "-t 1-9:2 -tc 2 -hold_jid 1,held,h* -a 203001021200.30",
    "-t 1-9 -hold_jid_ad 3 -o head:$HOME/$JOB_NAME.$TASK_ID -e :err -i in",
    "-clear -v A,B=1,C='x,y' -V -S /no/shell,n01:/no/other -wd ~/work -m beas -M ana@example.org",
)
SCRIPTS = (
    *(f"#!/bin/sh\n# A job.\n#PBS {options}\n\necho hello\n" for options in PBS_OPTIONS),
    *(f"#!/bin/sh\n#$ {options} # Why.\necho hello\n" for options in SGE_OPTIONS),
    '#PBS -l walltime=10,\\\nmem=1gb\n  #PBS -N "name"\ncat <<END\n#$ -cwd\nEND\n',
)
COMMANDS = {
    "torque": (
        *(f"qsub {options}" for options in PBS_OPTIONS if "-J" not in options),
        "qsub -I -x -C '#X' -z program",
        "qalter -l walltime=10:00,nodes=2 -N other -h u -W depend=afterany:1 -a 1200 2 4.head",
        "qalter -t 2-3%2 -p 5 -v A=1 -o out 3[]",
        "qdel -t 1-3 -W 5 -m why 3[]",
        "qdel -p all",
        "qhold -h uo -t 1,2 3[]",
        "qrls -h u 2 3[4].head",
        "qsig -s USR1 1",
        "qrerun -f 1",
        "qmove long@head 2",
        "qorder 2 4",
        "qrun -H n01/0+n02 5",
        *(f"{name} long @head" for name in ("qenable", "qdisable", "qstart", "qstop")),
        "qstat -a -n -s -G -t -u ana,root@head 1 3[] batch@head",
        "qstat -f -1 -x 3[2]",
        "qstat -Q -f long",
        "qstat -B -f @head",
        "qselect -a .gt.1200 -l mem.ge.1gb,nodect.lt.4 -p .ne.5 -s QH -u ana -q batch -h u -r y",
        "pbsnodes -l -n free n01 :fast",
        "pbsnodes -o -N note -A more n02",
        "qmgr -a -e -c 'list queue long enabled; print node n01' head",
        "tracejob -n 2 1 3[2]",
        "showq -i -u ana",
        "checkjob -v 1 3[]",
        "showstart 1",
        "diagnose -p -f",
        "setres -s 12:00:00_01/02/30 -d 1:00:00:00 -u root -g root -q long -f fast -n own 'n0.*'",
        "setres -s +1:00:00 -e +2:00:00 ALL",
        "showres -n kept",
        "releaseres kept",
    ),
    "pbspro": (
        *(f"qsub {options}" for options in PBS_OPTIONS),
        "qsub -l select=1:ncpus=1 -- /no/program one",
        "qalter -l select=2:ncpus=1,place=scatter -R oe -W max_run_subjobs=2 3[]",
        "qdel -W force -x 3[1-5:2].head",
        "qhold 3[1,2]",
        "qrls 2",
        "qsig -s suspend 1",
        "qrerun -W force 1",
        "qselect -x -J -T -l ncpus.gt.1,select.eq.1:ncpus=1",
        "qstat -x -t -J -w -n -s -M 3[1-4]",
        "qstat -f -F dsv -D , 1",
        "qstat -Q -f -F json long",
        "pbsnodes -a -S -j -L -s head",
        "pbsnodes -C comment n01",
    ),
    "sge": (
        *(f"qsub {options}" for options in SGE_OPTIONS),
        "qsub -b y -shell n -@ options -C '#X' /no/program one",
        "qrsh -now n -pty y -noshell -l h_rt=60 -pe smp 2 program one",
        "qlogin -now n -q long",
        "qalter -l h_rt=60,h_vmem=1G -pe smp 2 -q long@n01 -N other -hold_jid 1 -h uS held",
        "qalter -tc 2 -wd /tmp -o out -u '*' 3",
        "qdel -f -u '*' 3.1-5:2,h*",
        "qhold -h u,o -t 2-4 3",
        "qrls 2",
        "qmod -f -rj 1",
        "qmod -d 'long,*@n02'",
        "qstat -f -ne -g dt -r -ext -urg -pri -s prhu -u '*,@root' -q 'b*@@fast'",
        "qstat -xml -j 1,held 3.2",
        "qhost -q -j -xml -h n01,n02 -u '*'",
        "qacct -o root -g 0 -q batch -h n01 -slots -d 2 -b 01021200",
        "qconf -sq 'l*,batch' -se n01,global -sp smp -shgrp @allhosts -su staff -sconf -sc",
        "qconf -aattr queue pe_list smp long",
        "qconf -rattr queue slots 2 long@n02",
        "qconf -mattr queue slots '4,[n01=2]' batch long",
        "qconf -mattr exechost complex_values matlab=5 global",
        "qconf -au ben,@lab staff,guests -du ana staff -am ana -ao ben -as n01 -dm ana",
        "qconf -dq route -dp mpi -de n02 -dul staff",
        "qconf -ssconf -srqs user_slots,queue_slots -srqsl",
        "qconf -aq new.q",
    ),
}
"""By dialect, as typed. A `qsub` is given a script on its standard input."""

QMGR = (
    "create queue short,other queue_type = e, Priority = -5, max_running = 4; delete queue other",
    'set queue long acl_user_enable = t, acl_users = "ana@head,-ben", acl_users += +cyd',
    "s q long resources_min.nodect = 1, resources_max.mem = 4gb, resources_max.mem -= 1gb",
    "set queue long resources_default.neednodes = fast, acl_hosts = n[01-02]+@fast # why",
    "set queue long disallowed_types = interactive, environments = smp, \\\n notify = 1:00",
    "active queue long,route\nset queue max_slots += 2\nunset queue max_slots\nlist queue enabled",
    "create node n03 np = 4, gpus = 1, properties = 'a,b', note = \"it's\", state = offline",
    "set node n01 status = a=1;b='2\nset node @default np += 1\nprint node n01 np",
    "create environment orte slots = 8, allocation_rule = 2, user_lists = staff",
    "set server resources_available.ansys = 0, resources_default.walltime = 1:00:00",
    "set server priority_weight.fs = 1.5, user_fairshare_target.a = 20+, group_max_jobs.b = 4,8",
    "set server fairshare_decay = 0.5, fairshare_interval = 12:00:00, fairshare_depth = 7",
    'set server configuration.execd_params@n01 = "H_DESCRIPTORS=4096,EXEMPT_PROGRAMS=/no/such"',
    "set server managers += ana@*.example.org, default_queue = route@head, dialect = sge",
    "set server vo_groups.atlas = lab, site_latitude = -45.5, site_web = https://example.org",
    "set server ce_prefix = ce.example.org:2119/jobmanager-pbs-, software_tags = VO-a",
    "set server log_events = 511, resources_cost.mem = 2, comment = 7, next_job_number = 100",
    "set server keep_completed = 60, max_job_array_size = 100, max_user_queuable = 50",
)
QCONF = {
    "-Aq": "qname new.q\nhostlist @allhosts n01\nslots 4,[n01=2], \\\n [@fast=3]\nqtype BATCH\n"
    "pe_list smp\nuser_lists staff\nh_rt 1:00:00\nh_vmem 4G\ns_cpu 60\nnotify 30\nseq_no 5\n",
    "-Me": "hostname n02\ncomplex_values slots=4,gpu=1,big=TRUE,h_vmem=8G\nload_scaling a=1\n",
    "-Ahgrp": "# A group.\ngroup_name @some\nhostlist n01 @fast\n",
    "-Ap": "pe_name orte\nslots 8\nallocation_rule 2\nxuser_lists staff\ncontrol_slaves TRUE\n",
    "-Au": "name guests\ntype ACL\nfshare 0\nentries ben,@lab\n",
    "-Mconf": "#global:\nexecd_params H_DESCRIPTORS=4096\nmax_unheard 0:5:0\nmax_u_jobs 50\n",
    "-Mc": "matlab ml INT <= YES YES 1 0\nansys an INT <= YES JOB 0 0\n"
    "h_vmem h_vmem MEMORY <= YES YES 1G 0\n",
}
"""By the option that reads it. The file is called `global`."""

IMPORTS = {
    "qmgr": (_EXAMPLES / "old-site/qmgr.txt").read_text(),
    "nodes": (_EXAMPLES / "old-site/nodes").read_text()
    + "# More.\nrack[08-11].example.org:ts np = 4 properties=a,b num_node_boards=2\n",
    "maui": (_EXAMPLES / "old-site/maui.cfg").read_text()
    + "CLASSCFG[batch] PRIORITY = 5 \\\n MAXJOB=4,8 # Why.\n",
    "qconf": "".join(map(Path.read_text, sorted((_EXAMPLES / "old-grid-engine").iterdir())))
    + "{\nname a\nenabled TRUE\nlimit name b users {ana,ben} to slots=4\n}\n"
    + "{\nname c\nenabled TRUE\nlimit queues {*} to slots=9\n}\nalgorithm default\nmaxujobs 5\n",
}
"""By the option of `gridmill import`."""
