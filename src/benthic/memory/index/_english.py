"""What the index knows of English, beyond the stemmer."""

_STOP_WORDS = """
    a about above after again against all also am an and any are as at be because been before being below
    between both but by can could d did didn do does doesn doing don done down during each few for from
    further had has have having he her here hers herself him himself his how i if in into is isn it its
    itself just ll m many me might more most much my myself no nor not of off on once only or other our ours
    ourselves out over own re s same shall she should so some such t than that the their theirs them
    themselves then there these they this those through to too under until up us ve very was wasn we were
    what when where which while who whom whose why will with would you your yours yourself yourselves
"""

# Irregular forms, which a stemmer can't undo. Left out are those that are often another word (left, rose).
_IRREGULAR = """
    become:became begin:began,begun bite:bitten blow:blew,blown break:broke,broken bring:brought build:built
    burn:burnt buy:bought catch:caught child:children choose:chose,chosen come:came deal:dealt dig:dug
    draw:drew,drawn dream:dreamt drink:drank,drunk drive:drove,driven eat:ate,eaten fall:fell,fallen
    feed:fed feel:felt fight:fought find:found fly:flew,flown foot:feet forget:forgot,forgotten
    freeze:froze,frozen get:got,gotten give:gave,given go:went,gone,goes grow:grew,grown hang:hung
    hear:heard hide:hid,hidden hold:held keep:kept know:knew,known lead:led learn:learnt lend:lent lose:lost
    make:made man:men mean:meant meet:met mouse:mice pay:paid ride:rode,ridden run:ran say:said see:saw,seen
    seek:sought sell:sold send:sent shake:shook,shaken shoot:shot show:shown sing:sang,sung sink:sank,sunk
    sit:sat sleep:slept speak:spoke,spoken spend:spent stand:stood steal:stole,stolen stick:stuck
    swim:swam,swum take:took,taken teach:taught tear:tore,torn tell:told think:thought throw:threw,thrown
    tooth:teeth understand:understood wake:woke,woken wear:wore,worn win:won woman:women write:wrote,written
"""

STOP_WORDS = frozenset(_STOP_WORDS.split())
BASE_FORMS = {
    form: base
    for base, forms in (entry.split(":") for entry in _IRREGULAR.split())
    for form in forms.split(",")
}
