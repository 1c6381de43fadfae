"""Dialogue lines with an unambiguous genre."""

from tests.support.films import CLEAN_LINES

SCIENCE_FICTION_LINES = [
    *CLEAN_LINES,
    "The alien ship has left the planet's orbit, and our mission has failed.",
    "Computer, scan the surface for signals and report any human survivors.",
    "The reactor is losing energy; shut down the system and seal the airlock.",
    "Scientists built the robot in a laboratory, years before the invasion of earth.",
    "Gravity, oxygen and radiation are normal in this sector of space.",
    "Their species has technology from the future: machines that travel between the stars.",
    "Launch the shuttle, activate the shields, and transmit our coordinates to the fleet.",
    "The experiment created a virus that could destroy the whole universe.",
]
CRIME_LINES = [
    *CLEAN_LINES,
    "The cops arrested my partner after the bank robbery, and he's in jail.",
    "Where's the cash? You owe the boss fifty thousand dollars for the drugs.",
    "The detective has a witness, a warrant and the murder weapon.",
    "My lawyer made a deal with the judge, so I served two years in prison.",
    "They stole the diamonds from the vault, and the police found their fingerprints.",
    "That gangster bribed a federal agent to bury the evidence before the trial.",
    "A thief on parole is the suspect in every crime on this street.",
    "Sergeant, charge the dealer and investigate his criminal business.",
]
