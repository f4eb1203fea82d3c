#compdef cordon
local -a offers
offers=(${(f)"$(cordon complete-words -- "${(@)words[2,CURRENT]}")"})
compadd -a offers || _files
