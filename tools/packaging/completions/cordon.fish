function __cordon_offers
    set -l current (commandline -ct)
    cordon complete-words -- (commandline -opc)[2..] "$current"
end
complete -c cordon -a '(__cordon_offers)'
