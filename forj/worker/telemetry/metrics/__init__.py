"""What `--metrics-port` serves. prometheus-client is imported only with that flag.

meter      counts one worker's attempts
feeds      carries those counts from supervised processes to their supervisor
depths     asks the stores for the queues' depths, at each scrape
families   gives the samples their public names
server     answers over HTTP
"""
